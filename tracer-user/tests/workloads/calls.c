// Functions that are entered and left in every way that matters to a probe. Each line of input is a
// command and a number, and is answered with `from`, `to` and `result`.
#include "workload.h"

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <ucontext.h>

#define PROBED __attribute__((noipa))
// Keeps the call before it from becoming a jump or a loop.
#define AFTER(value) ({ long kept = (value); __asm__ volatile("" : "+r"(kept)); kept; })

static volatile long sink;

PROBED long f_deep(long n) { return n == 0 ? 0 : AFTER(f_deep(n - 1)) + 1; }
PROBED long f_landing(long n) { return n + 100; }
PROBED long f_jumper(long n) { sink++; return f_landing(n + 1); }

// This has three returns, of which the one for a negative number lies in a part of its own.
long f_returns(long n);
// Jumps to f_landing unless it is given 0; on x86-64 the jump itself is conditional.
long f_maybe(long n);
#define FUNCTION(name, body) ".type " name ",%function\n" name ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " name ",.-" name "\n"
__asm__(".pushsection .text\n.globl f_returns, f_maybe\n.balign 16\n"
#ifdef __x86_64__
    FUNCTION("f_returns", "test %rdi,%rdi; js f_returns.cold; jz 1f; mov $1,%eax; ret; 1: xor %eax,%eax; ret")
    FUNCTION("f_maybe", "test %rdi,%rdi; jnz f_landing; xor %eax,%eax; ret")
    ".section .text.unlikely,\"ax\"\n" FUNCTION("f_returns.cold", "mov $-1,%rax; ret")
#else
    FUNCTION("f_returns", "cbz x0,1f; tbnz x0,63,2f; mov x0,1; ret; 1: ret; 2: b f_returns.cold")
    FUNCTION("f_maybe", "cbz x0,1f; b f_landing; 1: ret")
    ".section .text.unlikely,\"ax\"\n.balign 4\n" FUNCTION("f_returns.cold", "mov x0,-1; ret")
#endif
    ".popsection");

static jmp_buf target;
PROBED long f_thrower(long n) {
    if (n == 0) longjmp(target, 1);
    return n < 0 ? 0 : AFTER(f_thrower(n - 1));
}
PROBED long f_afterwards(void) { return 7; }
PROBED static long roomy(void) {
    volatile char room[1024];
    for (size_t i = 0; i < sizeof room; i++) room[i] = 1;
    return f_afterwards() + room[0];
}
// Once the jump has landed it goes deeper than the calls that were jumped over.
PROBED long f_catcher(long n) { return setjmp(target) ? AFTER(roomy()) : AFTER(f_thrower(n)); }

static ucontext_t host, guest;
PROBED long f_yielder(void) { return AFTER(swapcontext(&guest, &host)) + 1; }
PROBED long f_resumer(void) { return AFTER(swapcontext(&host, &guest)) + 2; }
static void coroutine(void) { for (;;) sink = f_yielder(); }

static long switch_stacks(long times) {
    static char stack[1 << 16];
    MUST(getcontext(&guest));
    guest.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&guest, coroutine, 0);
    for (long i = 0; i <= times; i++) f_resumer();
    return times;
}

PROBED long many(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
    return a + b + c + d + e + f + g + h + i + j;
}

// Returns its CPU time.
PROBED long work(long millis, long nap_millis) {
    long before = nanos(CLOCK_THREAD_CPUTIME_ID);
    burn(millis);
    if (nap_millis) usleep(nap_millis * 1000);
    return nanos(CLOCK_THREAD_CPUTIME_ID) - before;
}

// Returns its page faults, and sleeps between the two halves of them.
PROBED long touch(long pages) {
    long before = thread_usage().ru_minflt, page = getpagesize();
    volatile char *memory = mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, pages * page, MADV_NOHUGEPAGE);
    for (long i = 0; i < pages; i++) {
        memory[i * page] = 1;
        if (i == pages / 2) usleep(2000);
    }
    munmap((void *)memory, pages * page);
    return thread_usage().ru_minflt - before;
}

// This is a long call that is made of short ones.
PROBED long batch(long count) {
    for (long i = 0; i < count; i++) work(0, 0);
    return AFTER(work(0, 300));
}

PROBED long stuck(void) {
    SAY("stuck=1");
    await_test();
    return 0;
}

// From here on, any other system call kills the process.
static inline __attribute__((always_inline)) long confine(void) {
#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read), ALLOW(write), ALLOW(clock_gettime), ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    return MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

// Calls each version of `twice` in ./plugin.so, and its other name.
static long plugin(long count) {
    void *library = dlopen("./plugin.so", RTLD_NOW);
    MUST(library ? 0 : -1);
    long (*current)(long) = dlsym(library, "twice"), (*alias)(long) = dlsym(library, "doubled");
    long (*old)(long) = dlvsym(library, "twice", "V1"), sum = 0;
    for (long i = 0; i < count; i++) sum += current(1) + alias(2) + old(3);
    dlclose(library);
    return sum;
}

static long measure(long count) {
    static char text[778];
    size_t (*volatile length)(const char *) = strlen, sum = 0;
    memset(text, 'x', sizeof text - 1);
    while (count--) sum += length(text);
    return sum;
}

static long run_command(const char *command, long n) {
    if (IS(command, "deep")) return f_deep(n);
    if (IS(command, "jump")) return f_jumper(n);
    if (IS(command, "returns")) return f_returns(n);
    if (IS(command, "maybe")) return f_maybe(n);
    if (IS(command, "longjmp")) return f_catcher(n);
    if (IS(command, "coroutine")) return switch_stacks(n);
    if (IS(command, "many")) return many(n, -2, 3, 4, 5, 6, 7, 8, -9, 1L << 60);
    if (IS(command, "work")) return work(n, n);
    if (IS(command, "touch")) return touch(n);
    if (IS(command, "batch")) return batch(n);
    if (IS(command, "stuck")) return stuck();
    if (IS(command, "confine")) return confine();
    if (IS(command, "plugin")) return plugin(n);
    if (IS(command, "strlen")) return measure(n);
    if (IS(command, "code")) return *(volatile int *)(void *)f_landing;
    MUST(IS(command, "repeat") ? 0 : -1);
    for (long i = 0; i < n; i++) f_landing(i);
    return n;
}

int main(void) {
    serve(run_command);
    _exit(0);
}
