// scaling SHAPE COUNT DIRECTORY: on a byte of input, does a job of that size and answers with a byte.
// What it has made stays alive until the end of its input.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sdt.h>
#include <sys/wait.h>

#include "common.h"

enum { TURNS = 10, PAGE = 4096, MAPPINGS_PER_FILE = 10, MAPPINGS_PER_PAUSE = 20 };

static char **arguments;
static int gate[2], done[2];

// It is probed, so that the views of calls and marks have rows.
__attribute__((noinline)) void step(void) {
    DTRACE_PROBE(scaling, step);
    for (volatile int spin = 0; spin < 5000; spin++) continue;
}

static void await_end(int input) {
    char byte;
    while (read(input, &byte, 1) == 1) continue;
}

static void say(int output) { check(write(output, "", 1) == 1, "write"); }

static void hear(int input) {
    char byte;
    check(read(input, &byte, 1) == 1, "read");
}

static pid_t spawn(void) {
    pid_t pid = fork();
    check(pid >= 0, "fork");
    return pid;
}

static void reap(void) {
    for (int status; wait(&status) > 0;) check(status == 0, "a child failed");
}

// All become runnable at one instant, when the gate opens.
static void *compete(void *unused) {
    say(done[1]);
    await_end(gate[0]);
    for (int turn = 0; turn < TURNS; turn++) step(), sched_yield();
    say(done[1]);
    await_end(STDIN_FILENO);
    return unused;
}

static void open_gate(long count) {
    close(gate[1]);
    while (count-- > 0) hear(done[0]);
}

// The exec keeps the kernel's own cost of a fork from growing with the depth.
static void descend(long depth) {
    step();
    char rest[32];
    snprintf(rest, sizeof rest, "%ld", depth - 1);
    if (depth > 0 && spawn() == 0) check(execl(arguments[0], arguments[0], rest, NULL) == 0, "exec");
    reap();
}

static void wide(long count) {
    for (long made = 0; made < count; made++) {
        if (spawn() == 0) step(), say(done[1]), await_end(STDIN_FILENO), _exit(0);
        hear(done[0]);
    }
}

// With `groups`, each joins a cgroup there, named as in `scaling/containers.rs`.
static void runnable(long count, const char *groups) {
    for (long made = 0; made < count; made++) {
        if (spawn() == 0) {
            close(gate[1]);
            if (groups) {
                char path[PAGE];
                const char *prefix = made % 3 == 2 ? "libpod-" : "";
                snprintf(path, sizeof path, "%s/%s%064lx/cgroup.procs", groups, prefix, made);
                check(write(open(path, O_WRONLY), "0", 1) == 1, path);
            }
            compete(NULL), _exit(0);
        }
        hear(done[0]);
    }
    open_gate(count);
}

static void threads(long count) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 << 10);
    for (long made = 0; made < count; made++) {
        pthread_t thread;
        errno = pthread_create(&thread, &attributes, compete, NULL);
        check(errno == 0, "pthread_create");
        hear(done[0]);
    }
    open_gate(count);
}

// Each is of its file's first page, so the kernel cannot merge them.
static void mappings(long count, const char *directory) {
    for (long made = 0, file = -1; made < count; made++) {
        if (made % MAPPINGS_PER_FILE == 0) {
            char path[PAGE];
            snprintf(path, sizeof path, "%s/%ld", directory, made);
            close(file);
            check((file = open(path, O_RDWR | O_CREAT, 0700)) >= 0, path);
            say(file);
        }
        check(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) != MAP_FAILED, "mmap");
        if (made % MAPPINGS_PER_PAUSE == 0) step(), usleep(1000);
    }
    wide(2);
}

int main(int argc, char **argv) {
    arguments = argv;
    if (argc != 4) return descend(only_argument(argc, argv)), 0;
    const char *shape = argv[1], *directory = argv[3];
    long count = atol(argv[2]);
    check(pipe(gate) == 0 && pipe(done) == 0, "pipe");
    hear(STDIN_FILENO);
    if (!strcmp(shape, "processes")) {
        while (count-- > 0) descend(1);
    } else if (!strcmp(shape, "runnable")) {
        runnable(count, NULL);
    } else if (!strcmp(shape, "wide")) {
        wide(count);
    } else if (!strcmp(shape, "deep")) {
        descend(count);
    } else if (!strcmp(shape, "threads")) {
        threads(count);
    } else if (!strcmp(shape, "mappings")) {
        mappings(count, directory);
    } else if (!strcmp(shape, "containers")) {
        runnable(count, directory);
    } else {
        check(!strcmp(shape, "parts"), shape);
        // Five processes in each part of 100 ms.
        for (count *= 5; count-- > 0; usleep(19000)) descend(1);
    }
    say(STDOUT_FILENO);
    await_end(STDIN_FILENO);
    reap();
}
