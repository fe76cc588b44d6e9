// preempt COUNT: is preempted that often in a loop that never sleeps, yet mostly says that it does:
// do_wait() sets TASK_INTERRUPTIBLE while it looks through the children, even with WNOHANG.
#include "workload.h"

static void *interrupt(void *unused) {
    // Where this is refused, a waking thread still preempts, only less often.
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
    for (;;) usleep(500);
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pin(allowed_cpu(0));
    for (int i = 0; i < 20; i++)
        if (MUST(fork()) == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            for (;;) pause();
        }
    start(interrupt, 0);
    SAY("pid=%d", getpid());
    await_test();

    long from = now();
    struct rusage before = thread_usage(), after = before;
    while (after.ru_nivcsw - before.ru_nivcsw < atol(argv[1])) {
        for (int i = 0; i < 100; i++) waitpid(-1, NULL, WNOHANG);
        after = thread_usage();
    }
    SAY("from=%ld to=%ld blocks=%ld", from, now(), after.ru_nvcsw - before.ru_nvcsw);
    await_test();
}
