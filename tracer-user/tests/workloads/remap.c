// remap HOW: moves its code to anonymous memory, as programs do for huge pages, and then serves.
// HOW is `mremap`, `mprotect` (fill the new memory, then make it executable), `rwx` (never protect
// it), `munmap` (unmap the code first) or `later` (at the command `move`).
#include "workload.h"
#include <sys/mman.h>

#define PAGES __attribute__((noipa, aligned(65536)))
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

// This is in a section of its own, so that the code that moves it stays mapped.
__attribute__((section("moved"))) PAGES long triple(long n) { return 3 * n + 1; }
asm(".pushsection moved, 1, \"ax\", %progbits\n.balign 65536\n.popsection");
extern char __start_moved[];

static const size_t size = 65536;
static volatile long continued;

// A real program that does this finds its code in /proc/self/maps, and names no function of it.
static char *find_code(void) {
    static char *volatile end = __start_moved + 65536;
    return end - size;
}

static long move(const char *how) {
    char *code = find_code();
    char *copy = (char *)MUST(mmap(NULL, size, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0));
    memcpy(copy, code, size);
    if (IS(how, "mremap")) {
        MUST(mprotect(copy, size, PROT_READ | PROT_EXEC));
        MUST(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code));
    } else {
        if (IS(how, "munmap")) MUST(munmap(code, size));
        int access = PROT_READ | PROT_WRITE | (IS(how, "rwx") ? PROT_EXEC : 0);
        MUST(mmap(code, size, access, ANONYMOUS | MAP_FIXED, -1, 0));
        memcpy(code, copy, size);
        if (!IS(how, "rwx")) MUST(mprotect(code, size, PROT_READ | PROT_EXEC));
    }
    __builtin___clear_cache(code, code + size);
    return 0;
}

static void count(int signal) { continued += signal == SIGCONT; }

static long run_command(const char *command, long n) {
    if (IS(command, "move")) return move("mprotect");
    if (IS(command, "continued")) return continued;
    if (IS(command, "patch")) {
        // The code gets a page of its own, as by a relocation.
        volatile char *code = find_code();
        MUST(mprotect(find_code(), size, PROT_READ | PROT_WRITE | PROT_EXEC));
        return code[0] = code[0];
    }
    if (IS(command, "protect")) {
        while (n--) MUST(mprotect(find_code(), size, PROT_READ | PROT_EXEC));
        return 0;
    }
    return triple(n);
}

int main(int argc, char **argv) {
    signal(SIGCONT, count);
    if (argc > 1 && !IS(argv[1], "later")) move(argv[1]);
    serve(run_command);
}
