// Runs code that is not simply mapped from a file. Each line of input is a command and a number:
//   spin MS        burns CPU in `movable`, which has no frame pointer
//   whole 0        moves all the program's code to anonymous memory, with mremap
//   protect 0      moves `movable` there, and then makes it executable
//   empty 0        puts executable memory in its place, and `fill 0` copies the code back
//   impostor MS    puts other code in its place, and burns CPU under that
//   memory KIND    gets memory for generated code: 0 private, 1 System V's, 2 huge pages
//   generate N     puts a function in slot N, and calls it jit_N in the perf map
//   rename N       gives that slot a second line in the perf map
//   unlisted N     puts another function in slot N, with no line
//   slot N         chooses the slot under which `run MS` burns CPU
//   fork LEAVE     goes on in a child; the parent waits for it, or exits if LEAVE is 1
//   parent N       has the waiting parent do `generate N`
//   load 0         loads ./library.so, whose `entry` is called by `call MS`, until `unload 0`
//   memfd 0        loads it from a memfd instead, and answers with the descriptor
//   chroot 0       makes ./empty its root
#pragma GCC optimize("omit-frame-pointer", "no-optimize-sibling-calls")
#include "workload.h"
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/shm.h>

#define FRAME __attribute__((noipa)) static
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define WRITABLE (PROT_READ | PROT_WRITE)
#define SIZE 65536

__attribute__((section("movable_code"), aligned(SIZE))) FRAME void movable(long millis) { burn(millis); }
asm(".pushsection movable_code, 1, \"ax\", %progbits\n.balign 65536\n.popsection");
extern char __start_movable_code[];

// Each sets up a frame and calls its argument. The second begins with a nop.
#ifdef __aarch64__
#define BODY 0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0
static const unsigned listed[] = {BODY}, unlisted[] = {0xd503201f, BODY};
#else
#define BODY 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3
static const unsigned char listed[] = {BODY}, unlisted[] = {0x90, BODY};
#endif

static char saved[SIZE], *slots;
static long millis, slot;
static void *library;
static int to_parent[2], to_child[2];

FRAME void leaf(void) { burn(millis); }

// Asking for the frame's address makes it keep a frame pointer.
FRAME void framed(void *function) {
    void *volatile frame = __builtin_frame_address(0);
    ((void (*)(void (*)(void)))function)(leaf);
    (void)frame;
}

static void put(char *to, const void *code, size_t size) {
    memcpy(to, code, size);
    __builtin___clear_cache(to, to + size);
}

static int move_program(struct dl_phdr_info *program, size_t unused, void *nothing) {
    const ElfW(Phdr) *code = program->dlpi_phdr;
    while (code->p_type != PT_LOAD || !(code->p_flags & PF_X)) code++;
    size_t address = program->dlpi_addr + code->p_vaddr, start = address & -(size_t)getpagesize();
    size_t size = address + code->p_memsz - start;
    char *copy = (char *)MUST(mmap(NULL, size, WRITABLE, ANONYMOUS, -1, 0));
    put(copy, (void *)start, size);
    MUST(mprotect(copy, size, PROT_READ | PROT_EXEC));
    MUST(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start));
    return 1;
}

static void replace(int access) {
    memcpy(saved, __start_movable_code, SIZE);
    MUST(mmap(__start_movable_code, SIZE, access, ANONYMOUS | MAP_FIXED, -1, 0));
}

static char *memory(long kind) {
    if (kind == 1) {
        int id = MUST(shmget(IPC_PRIVATE, SIZE, 0700));
        char *shared = (char *)MUST(shmat(id, NULL, SHM_EXEC));
        MUST(shmctl(id, IPC_RMID, NULL));
        return shared;
    }
    char *private = mmap(NULL, 2 << 20, WRITABLE | PROT_EXEC, ANONYMOUS | (kind ? MAP_HUGETLB : 0), -1, 0);
    if (private == MAP_FAILED) unavailable("there is no huge page");
    return private;
}

static void list(const char *name, long n) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    int map = MUST(open(path, O_WRONLY | O_CREAT | O_APPEND, 0644));
    dprintf(map, "%lx 40 %s_%ld\n", (long)slots + 64 * n, name, n);
    close(map);
}

static void generate(long n) {
    put(slots + 64 * n, listed, sizeof listed);
    list("jit", n);
}

static void go_on_in_child(long leave) {
    MUST(pipe(to_parent));
    MUST(pipe(to_child));
    if (MUST(fork()) == 0) return;
    close(to_parent[1]);
    for (long n; !leave && read(to_parent[0], &n, sizeof n) > 0; MUST(write(to_child[1], "", 1))) generate(n);
    _exit(0);
}

static long load_from_memory(void) {
    char path[64];
    int file = MUST(open("library.so", O_RDONLY)), copy = MUST(memfd_create("made:here", 0));
    while (MUST(sendfile(copy, file, NULL, 1 << 20))) {}
    sprintf(path, "/proc/self/fd/%d", copy);
    library = dlopen(path, RTLD_NOW);
    return copy;
}

FRAME long run_command(const char *command, long n) {
    millis = n;
    if (IS(command, "spin")) movable(n);
    if (IS(command, "whole")) dl_iterate_phdr(move_program, NULL);
    if (IS(command, "protect")) replace(WRITABLE);
    if (IS(command, "empty") || IS(command, "impostor")) replace(WRITABLE | PROT_EXEC);
    if (IS(command, "protect") || IS(command, "fill")) put(__start_movable_code, saved, SIZE);
    if (IS(command, "protect")) MUST(mprotect(__start_movable_code, SIZE, PROT_READ | PROT_EXEC));
    if (IS(command, "impostor")) put(__start_movable_code, listed, sizeof listed), framed(__start_movable_code);
    if (IS(command, "memory")) slots = memory(n);
    if (IS(command, "generate")) generate(n);
    if (IS(command, "rename")) list("later", n);
    if (IS(command, "unlisted")) put(slots + 64 * n, unlisted, sizeof unlisted);
    if (IS(command, "slot")) slot = n;
    if (IS(command, "run")) framed(slots + 64 * slot);
    if (IS(command, "fork")) go_on_in_child(n);
    if (IS(command, "parent")) MUST(write(to_parent[1], &n, sizeof n)), MUST(read(to_child[0], &n, 1));
    if (IS(command, "load")) library = dlopen("./library.so", RTLD_NOW);
    if (IS(command, "load")) return (long)dlsym(library, "entry");
    if (IS(command, "memfd")) return load_from_memory();
    if (IS(command, "call")) ((void (*)(long))dlsym(library, "entry"))(n);
    if (IS(command, "unload")) dlclose(library);
    if (IS(command, "chroot")) MUST(chroot("empty"));
    return getpid();
}

int main(int argc, char **argv) {
    // With an argument, it only burns CPU for that long.
    if (argc > 1) return run_command("spin", atol(argv[1])) == 0;
    serve(run_command);
}
