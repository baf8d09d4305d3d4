"""Open the server's socket, and run the server in a background thread."""

import ipaddress
import socket
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from nmt import limits
from nmt.errors import NmtError

if TYPE_CHECKING:
    from fastapi import FastAPI

_IDLE_CONNECTIONS = 1000  # This many connections are allowed besides those of queued requests.


def listening_socket(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise NmtError(
            f"Cannot listen on {host}, port {port}: {reason}. Check `host`, or choose another "
            "`port`."
        ) from None
    # Connections inherit this option. Without it, an answer's body would lag its headers by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


class Server:
    """`nmt.serve` returns this server. It answers at `url` until `close` or the end of `with`."""

    def __init__(
        self,
        app: "FastAPI",
        listener: socket.socket,
        queue: int,
        root_path: str,
        on_close: Callable[[], None],
    ) -> None:
        import uvicorn

        host, port = listener.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}{root_path}"
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,  # A query may hold a user's text or a key, so none is logged.
            server_header=False,
            ws="none",
            # httptools, which uvicorn would prefer, loses the body if a client offers HTTP/2.
            http="h11",
            limit_concurrency=queue + _IDLE_CONNECTIONS,
            timeout_graceful_shutdown=limits.SHUTDOWN_SECONDS,
        )
        self._server, self._closed = uvicorn.Server(config), threading.Event()

        def run() -> None:
            try:
                self._server.run([listener])
            finally:
                on_close()
                self._closed.set()

        # Off the main thread, uvicorn leaves the process's signal handlers alone.
        threading.Thread(target=run, name="nmt-server", daemon=True).start()
        while not (self._server.started or self._closed.is_set()):
            time.sleep(0.01)

    def wait(self) -> None:
        """Block until another thread closes the server, or Ctrl-C interrupts."""
        self._closed.wait()

    def close(self) -> None:
        """Take no more requests, answer those that have come, and return."""
        self._server.should_exit = True
        self._closed.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
