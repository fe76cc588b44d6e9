"""Works for so many seconds under 25 different functions, and prints the median time of a round."""

import json
import statistics
import sys
import time
from collections.abc import Callable


def work() -> int:
    return sum(len(str(number * 7919)) for number in range(20000))


def rounds() -> None:
    times = []
    end = time.monotonic() + int(sys.argv[1])
    while time.monotonic() < end:
        start = time.thread_time_ns()
        work()
        times.append(time.thread_time_ns() - start)
    print(json.dumps({"round": int(statistics.median(times)), "own_cpu": time.process_time_ns()}))


def wrap(inner: Callable[[], None], level: int) -> Callable[[], None]:
    def outer() -> None:
        inner()

    outer.__code__ = outer.__code__.replace(co_qualname=f"level_{level}")
    return outer


entry: Callable[[], None] = rounds
for depth in range(22):
    entry = wrap(entry, depth)
entry()
