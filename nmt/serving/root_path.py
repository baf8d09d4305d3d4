"""Serve under a path such as /mt, whether or not the proxy in front strips it from requests."""

import re
from collections.abc import Iterable

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from nmt.errors import NmtError

_PLAIN_PATH = re.compile(r"(/(?!\.+(/|$))[A-Za-z0-9._~-]+)*")


def checked_root_path(given: str, own_paths: Iterable[str]) -> str:
    """Return the path with a slash at its start and none at its end. The root itself is empty."""
    path = f"/{given.strip('/')}".rstrip("/")
    if not _PLAIN_PATH.fullmatch(path):
        raise NmtError(
            f"{given!r} is no plain path. Give `root_path` one like /mt, of ASCII letters, digits "
            "and - . _ ~ between its slashes."
        )
    if path and (first := path.split("/")[1]) in {each.split("/")[1] for each in own_paths}:
        raise NmtError(
            f"The server has its own /{first}, so `root_path` cannot start with that. Choose "
            "another, such as /mt."
        )
    return path


class UnderRootPath:
    """This middleware puts the root path back where a proxy has stripped it, as ASGI expects."""

    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self.app, self.root_path = app, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, root = self.app, self.root_path
        if scope["type"] == "http":
            path = scope["path"]
            if path == root and scope["method"] == "GET":  # The page's links are relative.
                app = RedirectResponse(f"{root}/")
            whole = path if path.startswith(f"{root}/") else root + path
            scope = {**scope, "root_path": root, "path": whole}
        await app(scope, receive, send)
