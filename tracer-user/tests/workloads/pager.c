// Reads, writes and allocates memory. It runs one `COMMAND [N]` a line, on the file that it is given.
#include "workload.h"
#include <sys/mman.h>

static int file;
static char block[1 << 16];

static void write_file(long megabytes) {
    for (long at = 0; at < megabytes << 20; at += sizeof block)
        MUST(pwrite(file, block, sizeof block, at));
}

// Touches random pages of the file, and returns the number of major faults.
static __attribute__((noipa)) long look_up(long times) {
    static volatile char *map;
    long size = lseek(file, 0, SEEK_END), before = thread_usage().ru_majflt;
    if (!map) {
        map = (void *)MUST(mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0));
        MUST(madvise((void *)map, size, MADV_RANDOM));
    }
    while (times--) (void)map[random() % size];
    return thread_usage().ru_majflt - before;
}

// Reads random bytes of the file, and returns the number of pages that came from the disk. Each is read
// several times, which puts its page on the active list.
static long sample(long times) {
    long size = lseek(file, 0, SEEK_END), before = thread_usage().ru_inblock;
    posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
    while (times--) {
        long at = random() % size;
        for (int again = 0; again < 3; again++) MUST(pread(file, block, 1, at));
    }
    return (thread_usage().ru_inblock - before) * 512 / getpagesize();
}

// Writes to each page of some anonymous memory, and then reads them all.
static long grow(long megabytes) {
    long size = megabytes << 20, before = thread_usage().ru_majflt;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    volatile char *map = (void *)MUST(mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0));
    for (long at = 0; at < size; at += 4096) map[at] = 1;
    for (long at = 0; at < size; at += 4096) (void)map[at];
    MUST(munmap((void *)map, size));
    return thread_usage().ru_majflt - before;
}

static long run_command(const char *command, long n) {
    if (IS(command, "create")) {
        write_file(n);
        MUST(fsync(file));
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        unsigned char cached;
        void *first = (void *)MUST(mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0));
        MUST(mincore(first, 1, &cached));
        if (cached & 1) unavailable("the directory is not on a disk");
    } else if (IS(command, "write")) {
        write_file(n);
    } else if (IS(command, "sync")) {
        MUST(fsync(file));
    } else if (IS(command, "scan")) {
        while (n--)
            for (long at = 0; MUST(pread(file, block, sizeof block, at)); at += sizeof block) {}
    } else if (IS(command, "look-up")) {
        return look_up(n);
    } else if (IS(command, "sample")) {
        return sample(n);
    } else if (IS(command, "grow")) {
        return grow(n);
    } else if (IS(command, "stay")) {
        pin(allowed_cpu(0));
    } else {
        exit(99);
    }
    return 0;
}

int main(int argc, char **argv) {
    file = MUST(open(argv[argc - 1], O_RDWR | O_CREAT, 0600));
    memset(block, 1, sizeof block);
    serve(run_command);
}
