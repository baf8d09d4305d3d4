"""LibreTranslate's API, and our page."""

import asyncio
import contextlib
import contextvars
import hmac
import threading
import urllib.parse
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from nmt import limits
from nmt.documents.kinds import SUFFIXES
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.serving.downloads import Downloads
from nmt.serving.guard import Guard, Metrics, error
from nmt.serving.requests import Fields, invalid, read_fields, string, switch, texts, whole_number
from nmt.serving.scheduler import ABANDONED, AbandonedError
from nmt.serving.service import Service
from nmt.text.directions import Direction

Result = TypeVar("Result")

# Each with the method of `_Routes` that answers it.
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

_PAGE = Path(__file__).with_name("page")
_FORM_BYTES = 10_000  # Around an uploaded file.
_UNPACKED = 20  # How many times its size a Word document may unpack to.
_TYPING_PAUSE = 500  # In milliseconds, after which a page translates.


@dataclass(frozen=True)
class Policy:
    api_keys: Sequence[str]
    origins: Sequence[str]
    characters: int  # In one text.
    file_bytes: int
    queue: int  # Requests that wait or are at work.


def make_app(service: Service, policy: Policy, reporter: Reporter) -> FastAPI:
    routes = _Routes(service, policy)
    # FastAPI's pages of documentation would load their scripts from the internet.
    app = FastAPI(openapi_url=None, lifespan=routes.lifespan)
    for (method, path), name in ROUTES.items():
        app.add_api_route(path, getattr(routes, name), methods=[method])
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.exception_handler(HTTPException)
    async def refused(_: Request, refusal: HTTPException) -> Response:
        return error(refusal.status_code, refusal.detail, dict(refusal.headers or {}))

    @app.exception_handler(NmtError)
    async def bad_input(_: Request, problem: NmtError) -> Response:
        return error(400, str(problem).replace("`", ""))

    app.add_middleware(Guard, origins=policy.origins, metrics=routes.metrics, reporter=reporter)
    if policy.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=policy.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "Content-Type"],
        )
    return app


class _Routes:
    def __init__(self, service: Service, policy: Policy) -> None:
        self.service, self.policy = service, policy
        self.downloads, self.metrics = Downloads(), Metrics(service.scheduler)
        self.workers = ThreadPoolExecutor(policy.queue, "nmt-request")
        self.at_work: set[threading.Event] = set()  # For each request, its ABANDONED.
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
        with_alignment = switch(fields, "alignment")

        def work() -> dict[str, list[Any]]:
            detected = None if source else self.service.source_of(" ".join(found), target)
            pair = Direction(detected[0] if detected else source or "", target)
            if format == "html":
                results = self.service.translate_html(found, pair)
            else:
                results = self.service.translate_texts(found, pair, alternatives, with_alignment)
            answer: dict[str, list[Any]] = {"translatedText": [each.text for each in results]}
            if detected:
                answer["detectedLanguage"] = [_detection(*detected)] * len(found)
            if alternatives:
                answer["alternatives"] = [each.alternatives for each in results]
            if with_alignment:
                answer["alignment"] = [each.alignment for each in results]
            return answer

        answer = await self._in_a_worker(request, work)
        self.metrics.characters.inc(sum(map(len, found)))
        is_list = isinstance(fields["q"], list)
        return JSONResponse({key: own if is_list else own[0] for key, own in answer.items()})

    async def translate_file(self, request: Request) -> Response:
        if not (most := self.policy.file_bytes):
            raise HTTPException(403, "This server does not translate files")
        fields = await self._fields(request, most + _FORM_BYTES)
        source, target = self._languages(fields)
        if not isinstance(fields.get("file"), tuple):
            raise invalid("missing file parameter")
        path, data = PureWindowsPath(fields["file"][0]), fields["file"][1]
        translated = await self._in_a_worker(
            request,
            lambda: self.service.translate_file(path.name, data, source, target, _UNPACKED * most),
        )
        suffix = ".po" if path.suffix.lower() == ".pot" else path.suffix
        key = self.downloads.add(f"{path.stem[:100]}.{target}{suffix}", translated)
        asyncio.get_running_loop().call_later(
            limits.DOWNLOAD_SECONDS + 1, self.downloads.forget_old
        )
        # Some clients name the file after its address.
        url = request.url_for("download_file", key=f"{key}{suffix}")
        return JSONResponse({"translatedFileUrl": str(url)})

    async def download_file(self, key: str) -> Response:
        if not (file := self.downloads.get(key.partition(".")[0])):
            raise HTTPException(404, "There is no such file, or it has expired")
        disposition = f"attachment; filename*=UTF-8''{urllib.parse.quote(file.name, safe='')}"
        headers = {"Content-Disposition": disposition}
        return Response(file.data, headers=headers, media_type="application/octet-stream")

    async def detect(self, request: Request) -> Response:
        fields = await self._fields(request, limits.BODY_BYTES)
        text = " ".join(texts(fields, self.policy.characters))
        best, *others = await self._in_a_worker(request, lambda: self.service.detect(text))
        likely = [best, *(each for each in others if each[1] >= 0.01)]
        return JSONResponse([_detection(*each) for each in likely])

    async def languages(self) -> Response:
        targets = self.service.targets
        return JSONResponse([self._language(code) | {"targets": targets[code]} for code in targets])

    async def settings(self) -> Response:
        source, target = map(self._language, self.service.first_pair)
        has_keys, has_files = bool(self.policy.api_keys), bool(self.policy.file_bytes)
        return JSONResponse(
            {
                "charLimit": self.policy.characters,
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
        self._refuse_if_full()  # Already now, so that no body is read in vain.
        fields = await read_fields(request, most_bytes)
        if not self.policy.api_keys:
            return fields
        if not fields.get("api_key"):
            raise HTTPException(400, "This server needs an API key, as api_key")
        given = string(fields, "api_key").encode()
        if not any(hmac.compare_digest(given, key.encode()) for key in self.policy.api_keys):
            raise HTTPException(403, "Invalid API key")
        return fields

    def _languages(self, fields: Fields) -> tuple[str | None, str]:
        """The source is None if it is to be detected."""
        source, target = string(fields, "source"), string(fields, "target")
        is_auto = source.lower() == "auto"
        return None if is_auto else self.service.find(source), self.service.find(target)

    def _language(self, code: str) -> dict[str, Any]:
        return {"code": code, "name": self.service.name_of(code)}

    def _refuse_if_full(self) -> None:
        if len(self.at_work) >= self.policy.queue:
            raise HTTPException(429, "Too many requests. Try again soon", {"Retry-After": "1"})

    async def _in_a_worker(self, request: Request, work: Callable[[], Result]) -> Result:
        """If the client hangs up meanwhile, the rest of its sentences are not translated."""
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


def _detection(code: str, chance: float) -> dict[str, Any]:
    return {"confidence": round(100 * chance, 1), "language": code}
