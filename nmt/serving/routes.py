"""These routes serve LibreTranslate's API and nmt's web page."""

import asyncio
import contextlib
import contextvars
import functools
import hmac
import threading
import urllib.parse
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from nmt import limits
from nmt.documents.file_formats import SUFFIXES
from nmt.documents.review_table import worst_first
from nmt.errors import NmtError
from nmt.inference.quality_flags import in_order
from nmt.progress import Reporter
from nmt.serving.batch_scheduler import ABANDONED, AbandonedError
from nmt.serving.downloads import Downloads
from nmt.serving.language_detection import Guess
from nmt.serving.language_pairs import name_of
from nmt.serving.metrics import Metrics
from nmt.serving.middleware import Guard, error
from nmt.serving.request_lock import in_turn
from nmt.serving.requests import Fields, invalid, read_fields, string, switch, texts, whole_number
from nmt.serving.root_path import UnderRootPath
from nmt.serving.service import Service, Translated, for_a_client

Result = TypeVar("Result")

# Each route maps to the method of `_Routes` that answers it.
ROUTES = {
    ("POST", "/translate"): "translate",
    ("POST", "/translate_file"): "translate_file",
    ("POST", "/detect"): "detect",
    ("GET", "/download_file/{key}"): "download_file",
    ("GET", "/languages"): "languages",
    ("POST", "/languages"): "languages",
    ("GET", "/frontend/settings"): "settings",
    ("GET", "/health"): "health",
    ("GET", "/metrics"): "show_metrics",
    ("GET", "/"): "page",
}
# A root path must not start as one of these does, or a request could be read in two ways.
PATHS_TO_GET = ["/page", *(path for method, path in ROUTES if method == "GET")]

_PAGE = Path(__file__).with_name("page")
_FORM_BYTES = 10_000  # A form may add this many bytes around an uploaded file.
_UNPACKED = 20  # A Word document may unpack to this many times the limit on a file's size.
_LONGEST_NAME = 255  # No file system takes a name with more characters.
_SHORT_REQUEST = 500  # A longer request, in characters, runs without a turn, or others would wait.
_TYPING_PAUSE = 500  # A page translates after a pause in typing of this many milliseconds.


@dataclass(frozen=True)
class Policy:
    api_keys: Sequence[str]
    origins: Sequence[str]
    characters: int  # One text may have this many characters.
    file_bytes: int
    queue: int  # At most this many requests may wait or run at once.
    root_path: str  # A proxy shows the server under this path, such as /mt.


def make_app(service: Service, policy: Policy, reporter: Reporter) -> FastAPI:
    routes = _Routes(service, policy)
    # FastAPI's documentation pages are off, since they would load scripts from the internet.
    app = FastAPI(openapi_url=None, lifespan=routes.lifespan)
    for (method, path), name in ROUTES.items():
        app.add_api_route(path, getattr(routes, name), methods=[method])
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.exception_handler(HTTPException)
    async def refused(_: Request, refusal: HTTPException) -> Response:
        return error(refusal.status_code, refusal.detail, dict(refusal.headers or {}))

    @app.exception_handler(NmtError)
    async def bad_input(_: Request, problem: NmtError) -> Response:
        return error(400, for_a_client(str(problem)))

    app.add_middleware(Guard, origins=policy.origins, metrics=routes.metrics, reporter=reporter)
    if policy.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=policy.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "Content-Type"],
        )
    if policy.root_path:
        app.add_middleware(UnderRootPath, root_path=policy.root_path)
    return app


class _Routes:
    def __init__(self, service: Service, policy: Policy) -> None:
        self.service, self.policy = service, policy
        self.downloads, self.metrics = Downloads(), Metrics(service.scheduler)
        self.workers = ThreadPoolExecutor(policy.queue, "nmt-request")
        self.turn = threading.Lock()
        self.at_work: set[threading.Event] = set()  # This holds each request's ABANDONED event.
        self.metrics.queue.set_function(lambda: len(self.at_work))

    @contextlib.asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        yield
        for abandoned in list(self.at_work):
            abandoned.set()
        await asyncio.to_thread(self.workers.shutdown)

    async def translate(self, request: Request) -> Response:
        fields = await self._fields(request, limits.BODY_BYTES)
        found, (source, target) = texts(fields, self.policy.characters), self._languages(fields)
        format = string(fields, "format", "text").lower()
        if format not in ("text", "html"):
            raise invalid("format must be text or html")
        alternatives = min(whole_number(fields, "alternatives"), limits.ALTERNATIVES)
        with_alignment, characters = switch(fields, "alignment"), sum(map(len, found))

        def work() -> list[Translated[str]]:
            with in_turn(self.turn) if characters <= _SHORT_REQUEST else contextlib.nullcontext():
                return self.service.translate_texts(
                    found, source, target, format == "html", alternatives, with_alignment
                )

        results = await self._in_a_worker(request, work)
        answer: dict[str, list[Any]] = {"translatedText": [each.content for each in results]}
        if alternatives:
            answer["alternatives"] = [each.alternatives for each in results]
        if with_alignment:
            answer["alignment"] = [each.alignment for each in results]
        remarks = list(map(_remarks, results))
        for key in remarks[0]:
            if any(values := [each[key] for each in remarks]):
                answer[key] = values
        self.metrics.characters.inc(characters)
        is_list = isinstance(fields["q"], list)
        return JSONResponse({key: own if is_list else own[0] for key, own in answer.items()})

    async def translate_file(self, request: Request) -> Response:
        if not (most := self.policy.file_bytes):
            raise HTTPException(403, "This server does not translate files")
        fields = await self._fields(request, most + _FORM_BYTES)
        source, target = self._languages(fields)
        if not isinstance(fields.get("file"), tuple):
            raise invalid("missing file parameter")
        if not self.downloads.make_room():
            problem = "Too many translated files wait to be fetched. Try again later"
            raise HTTPException(429, problem, {"Retry-After": "60"})
        name, data = fields["file"]
        path = PurePosixPath(name.replace("\\", "/"))  # Some clients send the whole path.
        result = await self._in_a_worker(
            request,
            lambda: self.service.translate_file(path.name, data, source, target, _UNPACKED * most),
        )
        suffix = ".po" if path.suffix.lower() == ".pot" else path.suffix
        key = self.downloads.add(f"{path.stem[:_LONGEST_NAME]}.{target}{suffix}", result.content)
        asyncio.get_running_loop().call_later(
            limits.DOWNLOAD_SECONDS + 1, self.downloads.forget_old
        )
        # Some clients name the file after its address.
        url = request.url_for("download_file", key=f"{key}{suffix}")
        answer = {"translatedFileUrl": str(url), "sentences": len(result.checked)}
        remarks = _remarks(result) | {"warnings": result.warnings}
        return JSONResponse(answer | {key: each for key, each in remarks.items() if each})

    async def download_file(self, key: str) -> Response:
        if not (file := self.downloads.get(key.partition(".")[0])):
            raise HTTPException(404, "There is no such file, or it has expired")
        disposition = f"attachment; filename*=UTF-8''{urllib.parse.quote(file.name, safe='')}"
        headers = {"Content-Disposition": disposition}
        return Response(file.data, headers=headers, media_type="application/octet-stream")

    async def detect(self, request: Request) -> Response:
        fields = await self._fields(request, limits.BODY_BYTES)
        found, fallback = texts(fields, self.policy.characters), self.service.first_pair.source
        rank = functools.partial(self.service.pairs.detector.rank, found, fallback)
        return JSONResponse(list(map(_detection, await self._in_a_worker(request, rank))))

    async def languages(self) -> Response:
        targets = self.service.pairs.targets
        return JSONResponse([_language(code) | {"targets": targets[code]} for code in targets])

    async def settings(self) -> Response:
        source, target = map(_language, self.service.first_pair)
        has_keys, has_files = bool(self.policy.api_keys), bool(self.policy.file_bytes)
        return JSONResponse(
            {
                "charLimit": self.policy.characters,
                "fileSizeLimit": self.policy.file_bytes,
                "frontendTimeout": _TYPING_PAUSE,
                "apiKeys": has_keys,
                "keyRequired": has_keys,
                "suggestions": False,
                "filesTranslation": has_files,
                "supportedFilesFormat": SUFFIXES if has_files else [],
                "language": {"source": source, "target": target},
            }
        )

    async def health(self) -> Response:
        return JSONResponse({"status": "ok"})

    async def show_metrics(self) -> Response:
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def page(self) -> Response:
        return FileResponse(_PAGE / "index.html")

    async def _fields(self, request: Request, most_bytes: int) -> Fields:
        self._refuse_if_full()  # This early check avoids reading a body in vain.
        fields = await read_fields(request, most_bytes)
        if not self.policy.api_keys:
            return fields
        if not fields.get("api_key"):
            raise HTTPException(400, "This server needs an API key, as api_key")
        given = string(fields, "api_key").strip().encode()
        if not any(hmac.compare_digest(given, key.encode()) for key in self.policy.api_keys):
            raise HTTPException(403, "Invalid API key")
        return fields

    def _languages(self, fields: Fields) -> tuple[str | None, str]:
        """Return the source and the target language. The source is None if it is to be detected."""
        source, target = string(fields, "source"), string(fields, "target")
        find = self.service.pairs.find
        return None if source.lower() == "auto" else find(source), find(target)

    def _refuse_if_full(self) -> None:
        if len(self.at_work) >= self.policy.queue:
            raise HTTPException(429, "Too many requests. Try again soon", {"Retry-After": "1"})

    async def _in_a_worker(self, request: Request, work: Callable[[], Result]) -> Result:
        """Run `work` in a thread. If the client hangs up, its remaining sentences are dropped."""
        self._refuse_if_full()
        context, abandoned = contextvars.copy_context(), threading.Event()
        context.run(ABANDONED.set, abandoned)
        self.at_work.add(abandoned)
        future = self.workers.submit(context.run, work)
        future.add_done_callback(lambda _: self.at_work.discard(abandoned))
        result, hung_up = asyncio.wrap_future(future), asyncio.create_task(_hang_up_of(request))
        try:
            await asyncio.wait([result, hung_up], return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                raise AbandonedError
            return result.result()
        finally:
            abandoned.set()
            result.cancel()
            hung_up.cancel()


async def _hang_up_of(request: Request) -> Any:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _remarks(result: Translated[Any]) -> dict[str, Any]:
    """Return an answer's fields besides the translation. Callers leave out the empty ones."""
    return {
        "detectedLanguage": _detection(result.detected) if result.detected else None,
        "flags": in_order(flag for row in result.checked for flag in row.flags),
        "flagged": [
            {key: getattr(row, key) for key in ("place", "source", "translation", "flags")}
            for row in worst_first(result.checked)
            if row.flags
        ],
        "untranslated": [each._asdict() for each in result.untranslated],
    }


def _language(code: str) -> dict[str, Any]:
    return {"code": code, "name": name_of(code)}


def _detection(guess: Guess) -> dict[str, Any]:
    return {"confidence": round(100 * guess.chance, 1), "language": guess.language}
