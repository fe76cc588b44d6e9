// Workloads talk to the tests in lines of `name=integer` pairs on standard output.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) must((long)(call), #call)
#define SAY(...) (printf(__VA_ARGS__), putchar('\n'), fflush(stdout))
#define IS(a, b) (strcmp(a, b) == 0)

static inline long must(long result, const char *call) {
    if (result == -1) {
        perror(call);
        exit(99);
    }
    return result;
}

// The test is skipped, with this reason.
static inline void unavailable(const char *reason) {
    SAY("skip %s", reason);
    exit(0);
}

static inline int64_t nanos(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline int64_t now(void) { return nanos(CLOCK_MONOTONIC); }

static inline struct rusage thread_usage(void) {
    struct rusage usage;
    MUST(getrusage(RUSAGE_THREAD, &usage));
    return usage;
}

// Waits for a line from the test, and exits if the test has gone.
static inline void await_test(void) {
    for (int byte; (byte = getchar()) != '\n';)
        if (byte == EOF) exit(0);
}

static inline void pin(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    MUST(sched_setaffinity(0, sizeof set, &set));
}

// Returns the nth CPU that this thread may use, counting round.
static inline int allowed_cpu(int n) {
    cpu_set_t set;
    MUST(sched_getaffinity(0, sizeof set, &set));
    n %= CPU_COUNT(&set);
    for (int cpu = 0;; cpu++)
        if (CPU_ISSET(cpu, &set) && n-- == 0) return cpu;
}

static inline pthread_t start(void *(*body)(void *), long argument) {
    pthread_t thread;
    errno = pthread_create(&thread, NULL, body, (void *)argument);
    MUST(errno ? -1 : 0);
    return thread;
}

// This is inlined, so that the time is its caller's.
static inline __attribute__((always_inline)) void burn(long millis) {
    int64_t end = nanos(CLOCK_THREAD_CPUTIME_ID) + millis * 1000000;
    while (nanos(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 200000; i++) {}
}

// Answers each line of input, a command and a number, with its times and its result.
static inline void serve(long (*run_command)(const char *, long)) {
    SAY("pid=%d", getpid());
    char line[64], command[32];
    while (fgets(line, sizeof line, stdin)) {
        long n = 0, from = now();
        sscanf(line, "%31s %ld", command, &n);
        long result = run_command(command, n);
        SAY("from=%ld to=%ld result=%ld", from, now(), result);
    }
}
