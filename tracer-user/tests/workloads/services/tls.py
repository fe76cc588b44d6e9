"""HTTPS with blocking sockets or with asyncio's memory BIOs: tls.py threads|asyncio [PORT].

With no port it serves. Otherwise each line of input is a path and a count, which each of eight
connections requests under its own letter. The answer is each letter's local port. `/large bytewise`
reads one answer a byte at a time.
"""

import asyncio
import itertools
import socket
import ssl
import sys
import threading

LETTERS = "abcdefgh"


def answer(head):
    path = head.split()[1]
    body = b"x" * 300_000 if b"/large" in path else b"hunter2x"
    status = b"404 Not Found" if b"/missing" in path else b"200 OK"
    return b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


def request(letter, path):
    return f"GET /{letter}{path}?key=hunter2x HTTP/1.1\r\nHost: test\r\n\r\n".encode()


def length(head):
    return int(head.lower().split(b"content-length: ")[1].split()[0])


def read_head(stream):
    return b"".join(itertools.takewhile(bytes.strip, stream))


def say_ports(names):
    print(*(f"{letter}={name[1]}" for letter, name in zip(LETTERS, names)), flush=True)


def serve_threads(context, listener):
    def serve(plain):
        with context.wrap_socket(plain, server_side=True) as secure:
            stream = secure.makefile("rb")
            while head := read_head(stream):
                secure.sendall(answer(head))

    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]]).start()


async def serve_asyncio(context, listener):
    async def serve(reader, writer):
        while not reader.at_eof():
            writer.write(answer(await reader.readuntil(b"\r\n\r\n")))

    await (
        await asyncio.start_server(serve, sock=listener, ssl=context)
    ).serve_forever()


def ask_threads(context, address):
    def ask(letter, secure, path, count):
        stream = secure.makefile("rb")
        for _ in range(int(count)):
            secure.sendall(request(letter, path))
            stream.read(length(read_head(stream)))

    sockets = [context.wrap_socket(socket.create_connection(address)) for _ in LETTERS]
    print("ready=1", flush=True)
    for line in sys.stdin:
        if line.startswith("/large bytewise"):
            sockets[0].sendall(request("a", "/large"))
            for _ in answer(b"GET /large"):
                sockets[0].recv(1)
        else:
            work = [(*pair, *line.split()) for pair in zip(LETTERS, sockets)]
            threads = [threading.Thread(target=ask, args=it) for it in work]
            for action in [threading.Thread.start, threading.Thread.join]:
                for thread in threads:
                    action(thread)
        say_ports(it.getsockname() for it in sockets)


async def ask_asyncio(context, address):
    async def ask(letter, stream, path, count):
        reader, writer = stream
        for _ in range(int(count)):
            writer.write(request(letter, path))
            await reader.readexactly(length(await reader.readuntil(b"\r\n\r\n")))

    streams = [await asyncio.open_connection(*address, ssl=context) for _ in LETTERS]
    print("ready=1", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        await asyncio.gather(
            *(ask(*pair, *line.split()) for pair in zip(LETTERS, streams))
        )
        say_ports(writer.get_extra_info("sockname") for _, writer in streams)


def main(style, port=None):
    if port:
        context = ssl.create_default_context(cafile="cert.pem")
        context.check_hostname = False
        work = globals()[f"ask_{style}"](context, ("127.0.0.1", int(port)))
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("cert.pem", "key.pem")
        listener = socket.create_server(("127.0.0.1", 0))
        print(f"port={listener.getsockname()[1]}", flush=True)
        work = globals()[f"serve_{style}"](context, listener)
    if work:
        asyncio.run(work)


main(*sys.argv[1:])
