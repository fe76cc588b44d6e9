"""Runs inside gdb. Stops the attached program at random points, and prints each thread's stack as

TIME TID ADDRESS RETURN_ADDRESS...
"""

import os
import random
import signal
import threading
import time

import gdb

# gdb knows nothing of Go's two stacks, nor of the calls that its signal handler injects.
SWITCHES = ("systemstack", "morestack", "mcall", "asmcgocall", "cgocallback", "nanotime1", "walltime")
SWITCHES += ("goexit", "mstart", "gogo", "sigtramp", "asyncPreempt", "rt0_go")
ENDS = tuple(f"runtime.{name}" for name in SWITCHES) + ("gosave_systemstack_switch", "gogo")


def addresses():
    frame = gdb.newest_frame()
    while frame is not None:
        if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
            yield frame.pc()
            if (frame.name() or "").startswith(ENDS):
                return
        frame = frame.older()


def interrupt(pid, asked):
    while asked.acquire():
        time.sleep(random.uniform(0.001, 0.004))
        os.kill(pid, signal.SIGSTOP)


for setting in ("backtrace past-main on", "backtrace past-entry on", "print thread-events off"):
    gdb.execute(f"set {setting}")
gdb.execute("handle SIGURG nostop noprint nopass")
gdb.execute("handle SIGSTOP stop nopass")
inferior = gdb.selected_inferior()
requests = threading.Semaphore(0)
threading.Thread(target=interrupt, args=(inferior.pid, requests), daemon=True).start()
with open("stops", "w") as stops:
    for _ in range(int(os.environ["STOPS"])):
        requests.release()
        gdb.execute("continue", to_string=True)
        time.sleep(0.0015)
        for thread in inferior.threads():
            thread.switch()
            print(time.monotonic_ns(), thread.ptid[1], *addresses(), file=stops)
