// pingpong ROUNDS: two processes on one CPU pass a byte back and forth through pipes.
// Prints its own account as JSON. Times of day are comparable with those of measure.c.
#define _GNU_SOURCE
#include <sched.h>
#include <sys/wait.h>

#include "common.h"

// The last one that we may use, since the first tends to take the interrupts.
static void pin_to_one_cpu(void) {
    cpu_set_t cpus;
    check(sched_getaffinity(0, sizeof cpus, &cpus) == 0, "sched_getaffinity");
    int cpu = CPU_SETSIZE - 1;
    while (!CPU_ISSET(cpu, &cpus)) cpu--;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    check(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "sched_setaffinity");
}

// Short enough that most batches are not interrupted.
enum { BATCH = 50 };

static int ascending(const void *a, const void *b) {
    return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b);
}

static long switches(const struct rusage *usage) { return usage->ru_nvcsw + usage->ru_nivcsw; }

int main(int argc, char **argv) {
    long began = now(CLOCK_REALTIME), rounds = only_argument(argc, argv);
    struct rusage before, self, child;
    getrusage(RUSAGE_SELF, &before);
    pin_to_one_cpu();

    int ping[2], pong[2];
    char byte = 0;
    check(pipe(ping) == 0 && pipe(pong) == 0, "pipe");
    pid_t pid = fork();
    check(pid >= 0, "fork");
    if (pid == 0) {
        close(ping[1]);
        while (read(ping[0], &byte, 1) == 1) check(write(pong[1], &byte, 1) == 1, "write");
        return 0;
    }
    close(pong[1]);

    long batches = 0, *times = calloc(rounds / BATCH + 1, sizeof *times);
    check(times != NULL, "calloc");
    long start = now(CLOCK_MONOTONIC), latest = start;
    for (long round = 1; round <= rounds; round++) {
        check(write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1, "round trip");
        if (round % BATCH == 0) latest += times[batches++] = now(CLOCK_MONOTONIC) - latest;
    }
    long loop = now(CLOCK_MONOTONIC) - start;
    qsort(times, batches, sizeof *times, ascending);
    printf("{\"typical_round\": %ld}\n", batches ? times[batches / 2] / BATCH : loop / (rounds ?: 1));

    close(ping[1]);
    check(wait4(pid, NULL, 0, &child) == pid, "wait4");
    getrusage(RUSAGE_SELF, &self);
    printf("{\"loop\": %ld, \"switches\": %ld, \"own_cpu\": %ld, \"began\": %ld, \"ended\": %ld}\n",
           loop, switches(&self) - switches(&before) + switches(&child),
           cpu_time(&self) + cpu_time(&child), began, now(CLOCK_REALTIME));
}
