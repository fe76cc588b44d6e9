// Takes page faults under its first name, under a second, and after an exec, without ever blocking.
#include "workload.h"
#include <sys/mman.h>

static void touch(long pages) {
    long page = sysconf(_SC_PAGESIZE), before = thread_usage().ru_minflt;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    volatile char *memory = (char *)MUST(mmap(NULL, pages * page, PROT_WRITE, flags, -1, 0));
    madvise((void *)memory, pages * page, MADV_NOHUGEPAGE);
    for (long i = 0; i < pages; i++) memory[i * page] = 1;
    SAY("faults=%ld", thread_usage().ru_minflt - before);
}

int main(int argc, char **argv) {
    if (argc > 1) return touch(1500), 0;
    SAY("pid=%d", getpid());
    touch(500);
    MUST(prctl(PR_SET_NAME, "renamed"));
    touch(1000);
    MUST(execl("/proc/self/exe", argv[0], "again", NULL));
}
