// benchmark PARSE_US MISS_US: 1,000 requests, of which one in ten misses a cache.
// The nth slowest miss takes about MISS_US / n, so the tail is heavy, as real ones are.
// Six misses take the same time, so that a few hiccups of the machine do not move the percentile.
// It prints its own CPU time and 99th percentile, in microseconds.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define REQUESTS 1000

static volatile unsigned long sink;

static long micros(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Work is measured out in CPU time, so that a machine whose speed drifts plants the same change.
static inline __attribute__((always_inline)) void work(long duration) {
    for (long end = micros(CLOCK_THREAD_CPUTIME_ID) + duration; micros(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int step = 0; step < 10000; step++) sink += step;
}

__attribute__((noipa)) void parse(long duration) { work(duration); }
__attribute__((noipa)) void render(long duration) { work(duration); }
__attribute__((noipa)) void fetch(long duration) { nanosleep(&(struct timespec){0, duration * 1000}, NULL); }

__attribute__((noipa)) void handle_request(int number, long parse_us, long miss_us) {
    parse(parse_us);
    if (number % 10 == 0) fetch(miss_us / (3 + number / 10 * 37 % 100 / 6 * 6));
    render(400);
}

static int compare(const void *a, const void *b) { return *(long *)a - *(long *)b; }

int main(int count, char **arguments) {
    static long durations[REQUESTS];
    if (count != 3) return 2;
    for (int number = 0; number < REQUESTS; number++) {
        long began = micros(CLOCK_MONOTONIC);
        handle_request(number, atol(arguments[1]), atol(arguments[2]));
        durations[number] = micros(CLOCK_MONOTONIC) - began;
    }
    qsort(durations, REQUESTS, sizeof *durations, compare);
    printf("%ld %ld\n", micros(CLOCK_PROCESS_CPUTIME_ID), durations[REQUESTS * 99 / 100 - 1]);
}
