// Burns CPU under known chains of calls, without frame pointers. It answers each line of input:
//   nest DEPTH MS | clock 0 MS | thread 0 MS | aligned 0 MS | wide 0 MS | bare 0 MS | opaque 0 MS
//   signal N MS   runs a handler, which has a stack of its own if N is 1
//   jit N MS      makes a function, adds it to the JIT map as jit_N, and calls it
//   naked N MS    does the same with a function that keeps no frame pointer
//   load N MS     calls library_N in ./library_N.so, and unloads that
// With a negative MS, `leaf` sleeps instead. With -DLIBRARY=library_N it is such a library.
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

FRAME void leaf(void) {
    if (millis < 0) usleep(-millis * 1000);
    else burn(millis);
}

// This frame is larger than what is copied of a stack.
FRAME void wide(void) {
    volatile char room[200000];
    room[0] = 0;
    leaf();
}

// 200 of these take over 16 KiB.
FRAME void nest(long depth) {
    volatile char room[80];
    room[0] = 0;
    depth > 1 ? nest(depth - 1) : leaf();
}

FRAME void read_clock(void) {
    for (int64_t end = nanos(CLOCK_THREAD_CPUTIME_ID) + millis * 1000000; nanos(CLOCK_THREAD_CPUTIME_ID) < end;)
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

FRAME void await_signal(long own_stack) {
    static char room[65536];
    handled = 0;
    MUST(sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL));
    MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = own_stack ? SA_ONSTACK : 0}, NULL));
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

// These functions have no unwind table, and leave their caller's frame pointer alone. Nothing in
// the instructions of `opaque` says how large its frame is.
void bare(void (*)(void)), opaque(void (*)(void));
#define ASSEMBLY(name, code) asm(".text; .type " #name ", %function; " #name ": " code "; .size " #name ", .-" #name)
#ifdef __aarch64__
ASSEMBLY(bare, "str x30, [sp, -16]!; blr x0; ldr x30, [sp], 16; ret");
ASSEMBLY(opaque, "mov x1, 16; sub sp, sp, x1; str x30, [sp]; blr x0; ldr x30, [sp]; mov x1, 16; add sp, sp, x1; ret");
// The first is stp x29, x30, [sp, -16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 16; ret. The second is `bare`.
static const unsigned generated[][5] = {{0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0},
                                        {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0}};
#else
#ifdef __i386__
ASSEMBLY(bare, "sub $12, %esp; call *16(%esp); add $12, %esp; ret");
ASSEMBLY(opaque, "ud2");
#else
ASSEMBLY(bare, "push %rax; call *%rdi; pop %rax; ret");
ASSEMBLY(opaque, "mov $8, %eax; sub %rax, %rsp; call *%rdi; mov $8, %eax; add %rax, %rsp; ret");
#endif
// The first is push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret. The second is `bare`.
static const unsigned char generated[][8] = {{0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3}, {0x50, 0xff, 0xd7, 0x58, 0xc3}};
#endif

// Asking for the frame's address makes it keep a frame pointer.
FRAME void framed(void (*function)(void (*)(void))) {
    void *volatile frame = __builtin_frame_address(0);
    function(leaf);
    (void)frame;
}

FRAME void *generate(long number, int is_naked) {
    static char *code;
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    if (!code) code = (char *)MUST(mmap(NULL, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *function = memcpy(code + 64 * number, generated[is_naked], sizeof *generated), path[64];
    __builtin___clear_cache(function, function + sizeof *generated);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    int map = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0644);
    dprintf(map, "%lx %zx jit_%ld\n", (long)function, sizeof *generated, number);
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
    if (IS(verb, "signal")) await_signal(number);
    if (IS(verb, "thread")) pthread_join(start(thread_body, 0), NULL);
    if (IS(verb, "aligned")) aligned(number);
    if (IS(verb, "bare")) framed(bare);
    if (IS(verb, "opaque")) framed(opaque);
    if (IS(verb, "wide")) wide();
    if (IS(verb, "jit") || IS(verb, "naked")) framed(generate(number, IS(verb, "naked")));
    return IS(verb, "load") ? load(number) : 0;
}

int main(void) {
    char verb[16];
    SAY("pid=%d", getpid());
    for (long number; scanf("%15s %ld %ld", verb, &number, &millis) == 3;) {
        long long from = now();
        long address = run_command(verb, number);
        SAY("from=%lld to=%lld address=%ld", from, (long long)now(), address);
    }
}
#endif
