"""Read a request's fields as LibreTranslate's clients send them: as JSON, a form or a query."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from nmt import limits
from nmt.text.lines import is_encodable

Fields = Mapping[str, Any]


def invalid(problem: str) -> HTTPException:
    return HTTPException(400, f"Invalid request: {problem}")


async def read_fields(request: Request, most_bytes: int) -> Fields:
    """Return the fields of the query and the body. A file comes as its name and its bytes."""
    too_large = HTTPException(413, f"Invalid request: the body is over {most_bytes:,} bytes")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > most_bytes:
            raise too_large
        return message

    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            body = await _parsed(Request(request.scope, receive))
    except TimeoutError:
        raise HTTPException(408, "Invalid request: the body came too slowly") from None
    has_body = received or int(request.headers.get("content-length", 0))
    if has_body and all(key.lstrip().startswith("{") for key in body):
        raise invalid("the body is not a form. For JSON, send Content-Type: application/json")
    return {**request.query_params, **body}


async def _parsed(request: Request) -> Fields:
    if "json" in request.headers.get("content-type", "").lower():
        try:
            fields = json.loads(await request.body())
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise invalid("the body is not a JSON object")
        return fields
    try:
        async with request.form(
            max_files=1, max_fields=32, max_part_size=limits.BODY_BYTES
        ) as form:
            if repeated := [key for key in form if len(form.getlist(key)) > 1]:
                raise invalid(f"{repeated[0][:40]} is given twice. For several texts, send JSON")
            return {
                key: (value.filename or "", await value.read())
                if isinstance(value, UploadFile)
                else value
                for key, value in form.items()
            }
    except ValueError:
        raise invalid("the form is malformed") from None


def string(fields: Fields, name: str, default: str | None = None) -> str:
    if not (value := fields.get(name) or default):
        raise invalid(f"missing {name} parameter")
    if not isinstance(value, str) or not is_encodable(value):
        raise invalid(f"{name} must be text")
    return value


def whole_number(fields: Fields, name: str) -> int:
    value = str(fields.get(name) or 0)
    if not (value.isascii() and value.isdecimal() and len(value) < 10):
        raise invalid(f"{name} must be a whole number, 0 or more")
    return int(value)


def switch(fields: Fields, name: str) -> bool:
    value = str(fields.get(name) or False).lower()
    if value not in ("true", "1", "false", "0"):
        raise invalid(f"{name} must be true or false")
    return value in ("true", "1")


def texts(fields: Fields, most_characters: int) -> list[str]:
    """Return the texts of the field `q`, which is one text or a list of them."""
    found = (
        fields["q"] if isinstance(fields.get("q"), list) and fields["q"] else [string(fields, "q")]
    )
    if len(found) > limits.TEXTS_IN_A_REQUEST:
        raise invalid(f"q has {len(found):,} texts, and the limit is {limits.TEXTS_IN_A_REQUEST}")
    if not all(isinstance(text, str) and is_encodable(text) for text in found):
        raise invalid("q must be a text, or a list of texts")
    if (longest := max(map(len, found))) > most_characters:
        raise invalid(f"a text has {longest:,} characters, and the limit is {most_characters:,}")
    return found
