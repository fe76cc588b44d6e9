"""Serves a few routes on loopback with threads, a pool of workers or an event loop.

Each route works in a function of its own, so a profile shows whose work it has.
"""

import asyncio
import http.server
import queue
import socket
import sys
import threading
import time

ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def total_cart():
    until = time.thread_time() + 0.006
    while time.thread_time() < until:
        pass


def rank_results():
    until = time.thread_time() + 0.006
    while time.thread_time() < until:
        pass


def work(path):
    if path == "/cart":
        total_cart()
    elif path == "/search":
        rank_results()
    elif path == "/slow":
        time.sleep(0.3)
    elif path == "/hang":
        threading.Event().wait()


def announce(listener):
    print(f"port={listener.getsockname()[1]}", flush=True)


def threads():
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            work(self.path)
            self.wfile.write(ANSWER)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    announce(server.socket)
    server.serve_forever()


def pool():
    jobs = queue.SimpleQueue()

    def worker():
        while True:
            client, path = jobs.get()
            work(path)
            client.sendall(ANSWER)
            client.close()

    for _ in range(2):
        threading.Thread(target=worker, daemon=True).start()
    listener = socket.create_server(("127.0.0.1", 0))
    announce(listener)
    while True:
        client, _ = listener.accept()
        jobs.put((client, client.recv(4096).split()[1].decode()))


async def loop():
    async def serve(reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        await asyncio.sleep(0.005)
        work(path)
        writer.write(ANSWER)
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    announce(server.sockets[0])
    await server.serve_forever()


{"threads": threads, "pool": pool, "loop": lambda: asyncio.run(loop())}[sys.argv[1]]()
