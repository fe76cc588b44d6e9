// Calls that hang, and calls that only seem to. Each line of input is a command and a number, and is
// answered with `from`, `to` and `result`.
#include "workload.h"

#include <semaphore.h>
#include <setjmp.h>
#include <ucontext.h>

#define PROBED __attribute__((noipa))
#define AFTER(value) ({ long kept = (value); __asm__ volatile("" : "+r"(kept)); kept; })
#define NOTED(name)                                                                         \
    __asm__ volatile("1: nop\n.pushsection .note.stapsdt,\"\",%note\n.balign 4\n"           \
                     ".4byte 8, 3f-2f, 3\n.asciz \"stapsdt\"\n2: .8byte 1b, marker, 0\n"    \
                     ".asciz \"db\", \"" name "\", \"\"\n3: .balign 4\n.popsection")
__asm__(".pushsection .stapsdt.base,\"a\"\nmarker: .byte 0\n.popsection");

enum { RETURNS, BLOCKS, SPINS, JUMPS };
static sem_t entered, released;
static __thread jmp_buf target;
static atomic_long latest;
static atomic_int may_stop;

PROBED long handle(long how) {
    if (how == RETURNS) return 0;
    latest = gettid();
    sem_post(&entered);
    if (how == BLOCKS) sem_wait(&released);
    while (how == SPINS && !may_stop) {}
    if (how == JUMPS) longjmp(target, 1);
    return how;
}

PROBED static long route(long how) {
    volatile char room[256];
    room[0] = 0;
    return AFTER(handle(how)) + room[0];
}

// This frame is deeper than `handle` was, and leaves that call's return address as it is.
PROBED static long idle(void) {
    volatile char room[8192];
    room[0] = 0;
    for (;;) pause();
    return room[0];
}

static void *work(void *how) {
    return (void *)(setjmp(target) ? AFTER(idle()) : AFTER(route((long)how)));
}

// As in a database, the span is in the loop's own frame, and an error skips its end.
static int requests[2];
static void *serve_queries(void *unused) {
    setjmp(target);
    for (char how; read(requests[0], &how, 1) == 1;) {
        NOTED("start");
        route(how);
        NOTED("done");
        sem_post(&entered);
    }
    return unused;
}

static long query(char how) {
    if (!requests[1]) {
        MUST(pipe(requests));
        start(serve_queries, 0);
    }
    usleep(20000);
    MUST(write(requests[1], &how, 1));
    sem_wait(&entered);
    return latest;
}

// One coroutine, which two threads take turns to run. Each call of `step` begins on one and ends on the other.
static ucontext_t coroutine, hosts[2];
static sem_t turns[2], done;
static volatile int host;
static volatile long steps_left;
static long began[64], ended[64];

PROBED long step(long number) {
    return AFTER(swapcontext(&coroutine, &hosts[host])) + number;
}

static void take_steps(void) {
    for (long number = 0;; number++) {
        began[number] = now();
        step(number);
        ended[number] = now();
    }
}

static void *run_coroutine(void *own) {
    for (;;) {
        sem_wait(&turns[(long)own]);
        host = (long)own;
        swapcontext(&hosts[host], &coroutine);
        // Every third step is long.
        if (--steps_left % 3 == 0) usleep(60000);
        sem_post(steps_left < 0 ? &done : &turns[!(long)own]);
    }
    return own;
}

static long migrate(long steps) {
    static char stack[1 << 16];
    MUST(getcontext(&coroutine));
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&coroutine, take_steps, 0);
    steps_left = steps;
    start(run_coroutine, 0), start(run_coroutine, 1);
    sem_post(&turns[0]);
    sem_wait(&done);
    return steps;
}

// This is preempted all the time, and returns its CPU time.
PROBED long compute(void) {
    long before = nanos(CLOCK_THREAD_CPUTIME_ID);
    for (volatile int i = 0; i < 300000; i++) {}
    return nanos(CLOCK_THREAD_CPUTIME_ID) - before;
}

static long run_command(const char *command, long n) {
    if (IS(command, "query")) return query(n);
    if (IS(command, "migrate")) return migrate(n);
    if (IS(command, "began")) return began[n];
    if (IS(command, "ended")) return ended[n];
    if (IS(command, "release")) return sem_post(&released);
    if (IS(command, "quick")) return handle(RETURNS);
    if (IS(command, "compute")) {
        for (long end = now() + n * 1000000; now() < end;) compute();
        return n;
    }
    MUST(IS(command, "thread") ? 0 : -1);
    start(work, n);
    sem_wait(&entered);
    return latest;
}

int main(void) {
    sem_init(&entered, 0, 0), sem_init(&released, 0, 0), sem_init(&done, 0, 0);
    sem_init(&turns[0], 0, 0), sem_init(&turns[1], 0, 0);
    serve(run_command);
    _exit(0);
}
