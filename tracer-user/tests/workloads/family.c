// family DEPTH: generations of processes on one CPU, which call `triple` before and after each of
// their children has lived. It says how many calls there were in all.
#include "workload.h"

__attribute__((noipa)) long triple(long n) { return 3 * n + 1; }

// The kernel takes short cuts when it switches between a parent and its child.
static void live(long depth) {
    triple(depth);
    for (int child = 0; depth > 0 && child < 2; child++) {
        pid_t pid = MUST(fork());
        if (pid == 0) {
            for (int i = 0; i < depth + child; i++) sched_yield();
            live(depth - 1);
            _exit(0);
        }
        while (waitpid(pid, NULL, WNOHANG) == 0) sched_yield();
        triple(depth);
    }
}

static long calls(long depth) { return depth == 0 ? 1 : 3 + 2 * calls(depth - 1); }

int main(int argc, char **argv) {
    long depth = argc > 1 ? atol(argv[1]) : 0;
    pin(allowed_cpu(0));
    live(depth);
    SAY("calls=%ld", calls(depth));
}
