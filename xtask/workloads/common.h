// Shared by the benchmarks' programs. Every time is in nanoseconds.
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static inline void check(int ok, const char *what) {
    if (ok) return;
    perror(what);
    exit(1);
}

static inline long only_argument(int argc, char **argv) {
    if (argc == 2) return atol(argv[1]);
    fprintf(stderr, "usage: %s NUMBER\n", argv[0]);
    exit(2);
}

static inline long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static inline long cpu_time(const struct rusage *usage) {
    return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000000 +
           (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * 1000;
}

#ifdef _GNU_SOURCE
// This takes the last CPU that is allowed, since the first tends to take the interrupts.
static inline void pin_to_one_cpu(void) {
    cpu_set_t cpus;
    check(sched_getaffinity(0, sizeof cpus, &cpus) == 0, "sched_getaffinity");
    int cpu = CPU_SETSIZE - 1;
    while (!CPU_ISSET(cpu, &cpus)) cpu--;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    check(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "sched_setaffinity");
}
#endif

static inline int ascending(const void *a, const void *b) {
    return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b);
}

// Does `step` so many times, and prints how long that took. A step's time is also given for the
// median batch, and for the batch that only a twentieth are faster than: noise can only add.
static inline void time_steps(long steps, void (*step)(void)) {
    enum { BATCH = 50 };
    long batches = 0, *times = calloc(steps / BATCH + 1, sizeof *times);
    check(times != NULL, "calloc");
    long start = now(CLOCK_MONOTONIC), latest = start;
    for (long made = 1; made <= steps; made++) {
        step();
        if (made % BATCH == 0) latest += times[batches++] = now(CLOCK_MONOTONIC) - latest;
    }
    long loop = now(CLOCK_MONOTONIC) - start;
    qsort(times, batches, sizeof *times, ascending);
    printf("\n{\"loop\": %ld, \"typical\": %ld, \"undisturbed\": %ld}\n", loop,
           times[batches / 2] / BATCH, times[batches / 20] / BATCH);
}
