"""HTTP servers on loopback, each with one known cause of slow requests. It prints its port.

pool: an acceptor reads each request, and two workers answer. /slow ends 0.3 s after /item is read.
loop: on asyncio, /report computes from when it prints a line until 0.3 s after it is sent one.
shop: /checkout asks a second process for a price, which needs a lock. It has its own users.
"""

import asyncio
import ctypes
import http.client
import http.server
import os
import queue
import select
import socket
import sys
import threading
import time
from collections.abc import Callable

ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
PR_SET_PDEATHSIG, PR_SET_NAME = 1, 15


def say(fact: str) -> None:
    os.write(1, f"{fact}\n".encode())


def name(comm: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_NAME, comm.encode())


def pool() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    requests: queue.SimpleQueue[tuple[socket.socket, bytes]] = queue.SimpleQueue()
    item_was_read = threading.Event()

    def work() -> None:
        name("worker")
        while True:
            connection, path = requests.get()
            if path == b"/slow":
                say("started=1")
                item_was_read.wait()
                time.sleep(0.3)
            with connection:
                connection.sendall(ANSWER)

    for _ in range(2):
        threading.Thread(target=work, daemon=True).start()
    say(f"port={listener.getsockname()[1]}")
    while True:
        connection, _ = listener.accept()
        path = connection.recv(4096).split()[1]
        requests.put((connection, path))
        if path == b"/item":
            item_was_read.set()


def render_report() -> None:
    say("started=1")
    while not select.select([sys.stdin], [], [], 0)[0]:
        sum(range(10000))
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        sum(range(10000))


async def loop() -> None:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if (await reader.readuntil(b"\r\n\r\n")).split()[1] == b"/report":
            render_report()
        writer.write(ANSWER)
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    say(f"port={server.sockets[0].getsockname()[1]}")
    await server.serve_forever()


def get(port: int, path: str) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", path)
    connection.getresponse().read()
    connection.close()


def server(handle: Callable[[], None]) -> http.server.HTTPServer:
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            handle()
            self.wfile.write(ANSWER)

    return http.server.HTTPServer(("127.0.0.1", 0), Handler)


def shop() -> None:
    prices = threading.Lock()

    def look_up_price() -> None:
        with prices:
            pass

    def reload_prices() -> None:
        name("reloader")
        while True:
            time.sleep(1)
            with prices:
                end = time.thread_time() + 0.3
                while time.thread_time() < end:
                    sum(range(10000))

    def serve_prices() -> None:
        threading.Thread(target=reload_prices).start()
        pricing.serve_forever()

    def browse() -> None:
        while True:
            get(front.server_port, "/checkout?cart=7")
            time.sleep(0.02)

    pricing = server(look_up_price)
    front = server(lambda: get(pricing.server_port, "/price/42"))
    for comm, run in [("pricing", serve_prices), ("users", browse)]:
        if os.fork() == 0:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, 9)
            name(comm)
            run()
    name("shop")
    say(f"port={front.server_port}")
    front.serve_forever()


{"pool": pool, "loop": lambda: asyncio.run(loop()), "shop": shop}[sys.argv[1]]()
