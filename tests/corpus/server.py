"""This file server listens on loopback, and misbehaves on request."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        name = self.path if self.path in server.files else name  # A key may be a whole path.
        if name not in server.files or self.path.startswith("/gone/"):
            self.send_error(404)
            return
        fault = server.faults.pop(0) if server.faults else None
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=")[:-1])
        server.requests.append((name, start))
        if fault == "busy":
            self.send_error(503)
            return
        if fault and fault.startswith("retry after"):
            self.send_response(429)
            self.send_header("Retry-After", fault.split()[-1])
            self.end_headers()
            return
        if fault in ("ignore range", "other page"):
            start = 0
        body = b"maintenance" if fault == "other page" else server.files[name][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if fault == "wrong bytes":
            body = bytes(len(body))
        self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def log_message(self, *_arguments):
        pass


@contextlib.contextmanager
def serving(files, faults=()):
    """`faults` apply to the requests in order. The server has `url` and `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.faults, server.requests = files, list(faults), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
