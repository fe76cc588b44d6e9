"""A threaded HTTP server. /report computes in pure Python, so every other thread queues for the GIL."""

import hashlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

workers = ThreadPoolExecutor(6)


def announce(role: str) -> None:
    """Python's threads have no names outside it. One write keeps their lines apart."""
    os.write(1, f"{role}={threading.get_native_id()}\n".encode())


def render_report() -> None:
    announce("hog")
    deadline = time.monotonic() + 1.5
    while time.monotonic() < deadline:
        sum(number * number for number in range(10_000))


def look_up() -> None:
    """Lets go of the GIL for each row, as database drivers do."""
    database = sqlite3.connect(":memory:")
    for number in range(40):
        database.execute("SELECT ?", (number,)).fetchall()
    database.close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/report":
            render_report()
        else:
            look_up()
        self.send_response_only(200)
        self.end_headers()


class Server(HTTPServer):
    request_queue_size = 64

    def process_request(self, request: Any, client_address: Any) -> None:
        workers.submit(super().process_request, request, client_address)


def every(seconds: float, name: str, job: Callable[[], object]) -> None:
    def repeat() -> None:
        announce(name)
        while True:
            job()
            time.sleep(seconds)

    threading.Thread(target=repeat, daemon=True).start()


every(1, "janitor", time.time)
# It is busy, but not while it holds the GIL.
every(0.02, "metrics", lambda: hashlib.pbkdf2_hmac("sha256", b"metrics", b"salt", 4000))
Server(("127.0.0.1", 8000), Handler).serve_forever()
