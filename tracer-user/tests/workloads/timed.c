// Threads that wait for an hour, each named after its way of waiting.
#include "workload.h"
#include <linux/futex.h>
#include <poll.h>

static void *wait_an_hour(void *how) {
    struct timespec hour = {.tv_sec = 3600};
    int word = 1;
    prctl(PR_SET_NAME, how);
    if (IS(how, "futex")) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 1, &hour);
    // arm64 has only ppoll, which is restarted under its own number.
    if (IS(how, "poll")) poll(&(struct pollfd){.fd = -1}, 1, 3600000);
    if (IS(how, "sleep")) nanosleep(&hour, &hour);
    if (IS(how, "sleep-cpu")) clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, 0, &hour, NULL);
    exit(1);
}

int main(void) {
    const char *ways[] = {"futex", "poll", "sleep-cpu"};
    for (int n = 0; n < 3; n++) start(wait_an_hour, (long)ways[n]);
    SAY("pid=%d", getpid());
    wait_an_hour("sleep");
}
