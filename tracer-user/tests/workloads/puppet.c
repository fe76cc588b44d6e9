// The puppet is the workload that a test drives. It runs one `COMMAND [A [B]]` for each line of
// input, and answers with a line of facts.
#include "workload.h"
#include <linux/sched.h>
#include <sys/mman.h>

#define NAMED __attribute__((noipa))

extern const unsigned char __executable_start[], etext[];
static volatile long sink;

NAMED void spin_leaf(long millis) { burn(millis); }
NAMED void spin_middle(long millis) { spin_leaf(millis), sink++; }
NAMED void spin_outer(long millis) { spin_middle(millis), sink++; }

NAMED long triple(long n) { return 3 * n + 1; }

NAMED long descend(long levels) {
    if (levels == 0) return usleep(2000);
    long below = descend(levels - 1);
    sink++;
    return below + 1;
}

NAMED long doze(long micros) { return usleep(micros) + sink++; }

static void *brief_thread(void *tid) {
    *(long *)tid = gettid();
    usleep(1000);
    return NULL;
}

static void *exec_thread(void *unused) {
    MUST(execl("/proc/self/exe", "puppet", NULL));
    return unused;
}

static long reap(long child) {
    if (child == 0) _exit(7);
    return MUST(waitpid(child, NULL, 0));
}

static int there[2], back[2];

static void *echo(void *rounds) {
    char byte;
    for (long i = 0; i < (long)rounds; i++) {
        MUST(read(there[0], &byte, 1));
        MUST(write(back[1], &byte, 1));
    }
    return NULL;
}

static void ping_pong(long rounds) {
    char byte = 0;
    pthread_t partner = start(echo, rounds);
    for (long i = 0; i < rounds; i++) {
        MUST(write(there[1], &byte, 1));
        MUST(read(back[0], &byte, 1));
    }
    pthread_join(partner, NULL);
}

// A breakpoint in the program's code changes this sum.
static long code_checksum(void) {
    unsigned sum = 0;
    for (const volatile unsigned char *at = __executable_start; at < etext; at++)
        sum = sum * 31 + *at;
    return sum;
}

static long run_command(const char *command, long a, long b) {
    long result = 0;
    if (IS(command, "nap")) {
        while (a--) usleep(b);
    } else if (IS(command, "doze")) {
        doze(a);
    } else if (IS(command, "spin")) {
        spin_outer(a);
    } else if (IS(command, "syscalls")) {
        long end = nanos(CLOCK_THREAD_CPUTIME_ID) + a * 1000000;
        while (nanos(CLOCK_THREAD_CPUTIME_ID) < end) {}
    } else if (IS(command, "call")) {
        for (long i = 0; i < a; i++) result += triple(i);
    } else if (IS(command, "descend")) {
        result = descend(a);
    } else if (IS(command, "pingpong")) {
        ping_pong(a);
    } else if (IS(command, "thread")) {
        pthread_join(start(brief_thread, (long)&result), NULL);
    } else if (IS(command, "fork")) {
        while (a--) result = reap(MUST(fork()));
    } else if (IS(command, "fork-as")) {
        pid_t pid = a;
        struct clone_args args = {.exit_signal = SIGCHLD, .set_tid = (long)&pid, .set_tid_size = 1};
        result = reap(MUST(syscall(SYS_clone3, &args, sizeof args)));
    } else if (IS(command, "hand-over")) {
        // The child takes the commands from here on. The parent exits, or with A waits for it.
        if (MUST(fork())) _exit(a && wait(NULL) < 0);
    } else if (IS(command, "exec-from-thread")) {
        pthread_join(start(exec_thread, 0), NULL);
    } else if (IS(command, "rename")) {
        prctl(PR_SET_NAME, a ? "\xff\n\"\x1b[31m'\x07" : "renamed");
    } else if (IS(command, "touch")) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS;
        char *memory = (char *)MUST(mmap(NULL, a << 20, PROT_READ | PROT_WRITE, flags, -1, 0));
        madvise(memory, a << 20, MADV_NOHUGEPAGE);
        memset(memory, 1, a << 20);
        munmap(memory, a << 20);
    } else if (IS(command, "pin")) {
        pin(a);
    } else if (IS(command, "stay")) {
        pin(result = allowed_cpu(0));
    } else if (IS(command, "hop")) {
        // The puppet moves to the Ath CPU, and is free to move on from there.
        cpu_set_t allowed;
        MUST(sched_getaffinity(0, sizeof allowed, &allowed));
        pin(allowed_cpu(a));
        MUST(sched_setaffinity(0, sizeof allowed, &allowed));
    } else if (IS(command, "deadline")) {
        // The puppet gets A microseconds of every B. This is the first version of `struct sched_attr`.
        struct {
            int size, policy;
            long flags, priorities, runtime, deadline, period;
        } attributes = {48, SCHED_DEADLINE, 0, 0, a * 1000, b * 1000, b * 1000};
        result = syscall(SYS_sched_setattr, 0, &attributes, 0);
    } else if (IS(command, "checksum")) {
        result = code_checksum();
    } else if (IS(command, "foreground")) {
        result = isatty(2) && tcgetpgrp(2) == getpgrp();
    } else if (IS(command, "signal-child")) {
        if ((result = MUST(fork())) == 0) setrlimit(RLIMIT_CORE, &(struct rlimit){0}), raise(a);
        reap(result);
    } else if (IS(command, "exit")) {
        exit(a);
    } else {
        fprintf(stderr, "unknown command %s\n", command);
        exit(99);
    }
    return result;
}

int main(void) {
    MUST(pipe(there));
    MUST(pipe(back));
    prctl(PR_SET_TIMERSLACK, 1);
    SAY("pid=%d", getpid());
    for (char line[99], command[99]; fgets(line, sizeof line, stdin);) {
        long a = 0, b = 0;
        sscanf(line, "%s %ld %ld", command, &a, &b);
        long faults = thread_usage().ru_minflt, cpu = nanos(CLOCK_THREAD_CPUTIME_ID), from = now();
        long result = run_command(command, a, b), to = now();
        SAY("pid=%d result=%ld from=%ld to=%ld cpu=%ld faults=%ld", getpid(), result, from, to,
            nanos(CLOCK_THREAD_CPUTIME_ID) - cpu, thread_usage().ru_minflt - faults);
    }
}
