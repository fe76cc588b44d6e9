// Burns CPU under known chains of calls, without frame pointers. It answers each line of input:
//   nest DEPTH MS | clock 0 MS | signal 0 MS | thread 0 MS | aligned 0 MS | bare 0 MS
//   jit N MS      makes a function, adds it to the JIT map as jit_N, and calls it
//   load N MS     calls library_N in ./library_N.so, and unloads that
// With -DLIBRARY=library_N it is such a library.
#pragma GCC optimize("omit-frame-pointer", "no-optimize-sibling-calls")
#ifdef __aarch64__
#pragma GCC target("branch-protection=pac-ret")
#endif
#include "workload.h"
#include <dlfcn.h>
#include <sys/mman.h>

#define FRAME __attribute__((noipa)) static

#ifdef LIBRARY
void LIBRARY(long millis) { burn(millis); }
#else
static long millis;

FRAME void leaf(void) { burn(millis); }

// 200 of these take over 16 KiB.
FRAME void nest(long depth) {
    volatile char room[80];
    room[0] = 0;
    depth > 1 ? nest(depth - 1) : leaf();
}

FRAME void read_clock(void) {
    for (long end = nanos(CLOCK_THREAD_CPUTIME_ID) + millis * 1000000; nanos(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 1000; i++) now();
}

static volatile sig_atomic_t handled;

FRAME void handler(int number) {
    leaf();
    handled = number;
}

FRAME void interrupted(volatile int *ready) {
    for (*ready = 1; !handled;) {}
}

FRAME void await_signal(void) {
    handled = 0;
    signal(SIGUSR1, handler);
    volatile int *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (MUST(fork()) == 0) {
        while (!*shared) sched_yield();
        _exit(kill(getppid(), SIGUSR1));
    }
    interrupted(shared);
    wait(NULL);
}

FRAME void *thread_body(void *unused) {
    leaf();
    return unused;
}

// The compiler describes this frame with expressions.
FRAME void aligned(long size) {
    volatile char wide[64] __attribute__((aligned(64))), varying[size + 1];
    wide[0] = varying[0] = 0;
    leaf();
}

// This function has no unwind table, and leaves its caller's frame pointer alone.
void bare(void (*)(void));
#ifdef __aarch64__
asm(".text; .type bare, %function; bare: str x30, [sp, -16]!; blr x0; ldr x30, [sp], 16; ret; .size bare, .-bare");
// stp x29, x30, [sp, -16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 16; ret
static const unsigned generated[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
asm(".text; .type bare, @function; bare: push %rax; call *%rdi; pop %rax; ret; .size bare, .-bare");
// push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret
static const unsigned char generated[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif

// Asking for the frame's address makes it keep a frame pointer.
FRAME void framed(void (*function)(void (*)(void))) {
    void *volatile frame = __builtin_frame_address(0);
    function(leaf);
    (void)frame;
}

FRAME void *generate(long number) {
    static char *code;
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    if (!code) code = (char *)MUST(mmap(NULL, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *function = memcpy(code + 64 * number, generated, sizeof generated), path[64];
    __builtin___clear_cache(function, function + sizeof generated);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    int map = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0644);
    dprintf(map, "%lx %zx jit_%ld\n", (long)function, sizeof generated, number);
    close(map);
    return function;
}

FRAME long load(long number) {
    char path[64], name[64];
    sprintf(name, "library_%ld", number);
    sprintf(path, "./library_%ld.so", number);
    void *library = dlopen(path, RTLD_NOW);
    void (*function)(long) = dlsym(library, name);
    function(millis);
    dlclose(library);
    return (long)function;
}

FRAME long run_command(const char *verb, long number) {
    if (IS(verb, "nest")) nest(number);
    if (IS(verb, "clock")) read_clock();
    if (IS(verb, "signal")) await_signal();
    if (IS(verb, "thread")) pthread_join(start(thread_body, 0), NULL);
    if (IS(verb, "aligned")) aligned(number);
    if (IS(verb, "bare")) framed(bare);
    if (IS(verb, "jit")) framed(generate(number));
    return IS(verb, "load") ? load(number) : 0;
}

int main(void) {
    char verb[16];
    SAY("pid=%d", getpid());
    for (long number; scanf("%15s %ld %ld", verb, &number, &millis) == 3;) {
        long from = now(), address = run_command(verb, number);
        SAY("from=%ld to=%ld address=%ld", from, now(), address);
    }
}
#endif
