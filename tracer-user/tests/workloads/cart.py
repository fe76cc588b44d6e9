"""Runs one command for each line of its input, and answers with a line of facts.

A shape ends in `leaf`, which writes its callers to `SHAPE.json` as Python itself sees them.
"""

# ruff: noqa: S102

import json
import os
import sys
import threading
import time

now = time.monotonic_ns
MS = 1_000_000
kept = []


def burn(ms):
    end = time.thread_time_ns() + ms * MS
    while time.thread_time_ns() < end:
        total = 0
        for number in range(2000):
            total += number * number


def callers():
    frame = sys._getframe(2)
    while frame := frame.f_back:
        code = frame.f_code
        yield [getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno]


def note(shape):
    """Writes down the callers of the function that calls this."""
    with open(f"{shape}.json", "w") as file:
        json.dump(list(callers()), file)


def leaf():
    note(command)
    facts["from"] = now()
    burn(40)
    for _ in range(3):
        time.sleep(0.003)
    facts["to"] = now()


class Cart:
    def __init__(self, then=None):
        if then:
            then()

    def total(self):
        def nested():
            return [leaf() for _ in range(1)]

        return nested()

    def 合計(self):
        return globals()["größe"]()


def method():
    Cart().total()


def constructor():
    # The call is specialised once it is warm.
    for then in [None] * 100 + [leaf]:
        Cart(then)


def unicode():
    exec(compile("def größe():\n\n    𠮷()\ndef 𠮷(): leaf()", "/tëst/🛒.py", "exec"), globals())
    Cart().合計()


def generator():
    def inner():
        yield 1
        yield leaf()

    def outer():
        yield from inner()

    sum(1 for _ in outer())


def coroutine():
    import asyncio

    async def inner():
        await asyncio.sleep(0)
        leaf()

    async def outer():
        await inner()

    asyncio.run(outer())


def descend(depth):
    return descend(depth - 1) if depth else leaf()


def recursion():
    descend(1000)


def abyss():
    descend(1500)


def long():
    """The table of lines is too long to be sent with a wait, so the code is kept for the recorder."""
    kept.append(compile("if not now: now(1, 2, 3)\n" * 3000 + "leaf()", "long.py", "exec"))
    exec(kept[-1])


def extension():
    import ctypes

    ctypes.PyDLL("./extension.so").calls_back(ctypes.py_object(leaf))


def thread():
    worker = threading.Thread(target=method)
    worker.start()
    worker.join()


def crowd():
    """A thread of C is searched for in vain among many others, and then calls Python."""
    import ctypes

    done = threading.Event()
    for _ in range(100):
        threading.Thread(target=done.wait).start()
    ctypes.CDLL("./extension.so").in_thread(ctypes.CFUNCTYPE(None)(method))
    done.set()


def fork():
    reader, writer = os.pipe()
    if os.fork() == 0:
        method()
        os.write(writer, json.dumps(facts).encode())
        os._exit(0)
    facts.update(json.loads(os.read(reader, 1000)))
    os.wait()


def sixty():
    burn(60)


def thirty():
    burn(30)


def ten():
    burn(10)


def split():
    facts.update({"from": now(), "sixty": 0, "thirty": 0, "ten": 0})
    for _ in range(9):
        for part in (sixty, thirty, ten):
            began = time.thread_time_ns()
            part()
            facts[part.__name__] += time.thread_time_ns() - began
    facts["to"] = now()


class Brief:
    def __del__(self):
        pass


def identity(value):
    return value


def numbers():
    number = 0
    while number < 10:
        yield (number := number + 1)


def sorting():
    sorted(range(20), key=identity)


def summing():
    sum(numbers())
    for _ in numbers():
        pass


def dropping():
    for _ in range(5):
        Brief()


def churn():
    import gc

    # A collection could run another module's finalizer anywhere.
    gc.collect()
    gc.disable()
    facts["from"] = now()
    end = time.thread_time_ns() + 250 * MS
    while time.thread_time_ns() < end:
        for _ in range(100):
            sorting()
            summing()
            dropping()
    facts["to"] = now()


def reuse():
    """Each function is freed before the next is made, and they differ only in their names."""
    addresses = set()
    for number in range(100, 160):
        names = {"burn": burn}
        exec(compile(f"def f{number}(): burn(4)", f"{number}.py", "exec"), names)
        addresses.add(id(names[f"f{number}"].__code__))
        facts[f"f{number}"] = now()
        names[f"f{number}"]()
        names.clear()
    facts.update({"f160": now(), "addresses": len(addresses)})


def hog(stop):
    while not stop:
        burn(1)


def starve():
    for _ in range(20):
        time.sleep(0.0001)


def gil():
    stop = []
    other = threading.Thread(target=hog, args=[stop])
    other.start()
    facts.update({"from": now(), "tid": threading.get_native_id(), "hog": other.native_id})
    starve()
    facts["to"] = now()
    stop.append(True)
    other.join()


def blocked(ready):
    note("block")
    ready.set()
    threading.Event().wait()


def block():
    ready = threading.Event()
    stuck = threading.Thread(target=blocked, args=[ready], daemon=True)
    stuck.start()
    ready.wait()
    facts["tid"] = stuck.native_id


sys.setrecursionlimit(2000)
print(f"minor={sys.version_info.minor}", flush=True)
for line in sys.stdin:
    command = line.strip()
    facts = {}
    globals()[command]()
    print(*(f"{name}={value}" for name, value in facts.items()), flush=True)
