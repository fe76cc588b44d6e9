// Shared by the benchmarks' programs. Every time is in nanoseconds.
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
