// storage NAME FILE: takes that name, and reads or writes FILE as it is told to.
#include "workload.h"

#include <sys/mman.h>

enum { KIB = 1 << 10, MIB = 1 << 20, FLOODERS = 8, FLOOD_BLOCK = MIB };

static const char *path;
static char *buffer;
static atomic_int flooding;
static atomic_long flooded;
static pthread_t flooders[FLOODERS];

static int open_file(int flags) { return MUST(open(path, O_RDWR | O_CREAT | flags, 0600)); }

// Moves `count` blocks from the start of the file on, and returns their bytes.
static long transfer(int flags, int is_write, long block, long count) {
    int fd = open_file(flags);
    for (long made = 0; made < count; made++) {
        long moved = is_write ? write(fd, buffer, block) : read(fd, buffer, block);
        MUST(moved == block ? 0 : -1);
    }
    close(fd);
    return block * count;
}

// Keeps the disk busy: with direct writes, or by dirtying pages that a kernel thread must write.
static void *flood(void *argument) {
    long is_direct = (long)argument & 1, offset = ((long)argument >> 1) * FLOOD_BLOCK;
    int fd = open_file(is_direct ? O_DIRECT : 0);
    while (flooding) {
        MUST(pwrite(fd, buffer, FLOOD_BLOCK, offset));
        if (!is_direct) MUST(syncfs(fd));
        flooded++;
    }
    close(fd);
    return NULL;
}

static long run(const char *command, long n) {
    if (IS(command, "write")) return transfer(0, 1, 4 * KIB, n);
    if (IS(command, "write_direct")) return transfer(O_DIRECT, 1, 64 * KIB, n);
    if (IS(command, "read_direct")) return transfer(O_DIRECT, 0, 64 * KIB, n);
    // One call, which no device takes as one request.
    if (IS(command, "write_large")) return transfer(O_DIRECT, 1, n * MIB, 1);
    if (IS(command, "commit")) {
        int fd = open_file(O_APPEND);
        for (long made = 0; made < n; made++) {
            MUST(write(fd, buffer, 4 * KIB));
            MUST(fsync(fd));
        }
        return close(fd);
    }
    if (IS(command, "flood")) {
        flooding = 1;
        for (long at = 0; at < FLOODERS; at++) flooders[at] = start(flood, at << 1 | n);
        while (flooded < FLOODERS) usleep(1000);
        return 0;
    }
    if (IS(command, "ebb")) {
        flooding = 0;
        for (long at = 0; at < FLOODERS; at++) pthread_join(flooders[at], NULL);
        return atomic_exchange(&flooded, 0);
    }
    return MUST(-1);
}

int main(int argc, char **argv) {
    MUST(argc == 3 ? prctl(PR_SET_NAME, argv[1]) : -1);
    path = argv[2];
    buffer = mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(buffer);
    memset(buffer, 1, 16 * MIB);
    serve(run);
}
