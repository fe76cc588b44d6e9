"""A service that the shop depends on. It is slow once, after /tmp/stale has been made."""

import http.server
import time
from pathlib import Path

STALE = Path("/tmp/stale")


def recompute_prices() -> None:
    end = time.monotonic() + 0.8
    while time.monotonic() < end:
        sum(range(10000))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if STALE.exists():
            STALE.unlink()
            recompute_prices()
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n42")


server = http.server.ThreadingHTTPServer(("", 80), Handler)
Path("/tmp/listening").touch()
server.serve_forever()
