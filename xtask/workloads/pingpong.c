// pingpong ROUNDS: two processes on one CPU pass a byte back and forth through pipes.
// Prints its own account as JSON. Times of day are comparable with those of measure.c.
#define _GNU_SOURCE
#include <sys/wait.h>

#include "common.h"

static int ping[2], pong[2];
static char byte;

static void round_trip(void) {
    check(write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1, "round trip");
}

static long switches(const struct rusage *usage) { return usage->ru_nvcsw + usage->ru_nivcsw; }

int main(int argc, char **argv) {
    long began = now(CLOCK_REALTIME), rounds = only_argument(argc, argv);
    struct rusage before, self, child;
    getrusage(RUSAGE_SELF, &before);
    pin_to_one_cpu();

    check(pipe(ping) == 0 && pipe(pong) == 0, "pipe");
    pid_t pid = fork();
    check(pid >= 0, "fork");
    if (pid == 0) {
        close(ping[1]);
        while (read(ping[0], &byte, 1) == 1) check(write(pong[1], &byte, 1) == 1, "write");
        return 0;
    }
    close(pong[1]);

    time_steps(rounds, round_trip);
    close(ping[1]);
    check(wait4(pid, NULL, 0, &child) == pid, "wait4");
    getrusage(RUSAGE_SELF, &self);
    printf("{\"switches\": %ld, \"own_cpu\": %ld, \"began\": %ld, \"ended\": %ld}\n",
           switches(&self) - switches(&before) + switches(&child),
           cpu_time(&self) + cpu_time(&child), began, now(CLOCK_REALTIME));
}
