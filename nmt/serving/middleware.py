"""This middleware checks each request's origin, turns its errors into JSON, and counts it."""

import time
import traceback
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nmt.progress import Reporter
from nmt.serving.batch_scheduler import AbandonedError
from nmt.serving.metrics import Metrics

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_CLIENT_HAS_GONE = 499  # nginx uses this status for a client that has hung up.


class Guard:
    def __init__(
        self, app: ASGIApp, origins: Collection[str], metrics: Metrics, reporter: Reporter
    ) -> None:
        self.app, self.origins, self.metrics, self.reporter = app, origins, metrics, reporter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start, status = time.monotonic(), _CLIENT_HAS_GONE

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self.app
        if not self._is_allowed(Headers(scope=scope)):
            app = error(403, "The server was not started to allow pages of this origin")
        try:
            await app(scope, receive, send_with_headers)
        except (ClientDisconnect, AbandonedError):
            await error(_CLIENT_HAS_GONE, "The request was given up")(scope, receive, send)
        except Exception as failure:
            # The message may quote a user's text, so only the type and the traceback are reported.
            frames = "".join(traceback.format_tb(failure.__traceback__))
            self.reporter.warn(f"A request failed with {type(failure).__name__}:\n{frames}")
            await error(500, "Cannot translate the text")(scope, receive, send_with_headers)
        route = getattr(scope.get("route"), "path", "other")
        self.metrics.requests.labels(route, status).inc()
        self.metrics.seconds.labels(route).observe(time.monotonic() - start)

    def _is_allowed(self, headers: Headers) -> bool:
        """Check the origin. CORS alone would hide the answer, but let any page run the model."""
        origin = headers.get("origin")
        if not origin or "*" in self.origins or origin in self.origins:
            return True
        is_own = origin.partition("://")[2] == headers.get("host")
        return is_own or headers.get("sec-fetch-site") == "same-origin"


def error(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message}, status, headers)
