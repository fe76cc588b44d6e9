// reads NUMBER: makes so many direct reads of 4 KiB, from a loop device on a file in memory. No real
// disk answers so quickly, or so evenly that a microsecond would show.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common.h"

static int disk;
static _Alignas(4096) char block[4096];

static void read_block(void) { check(pread(disk, block, sizeof block, 0) == sizeof block, "pread"); }

int main(int argc, char **argv) {
    long reads = only_argument(argc, argv);
    int file = memfd_create("disk", 0), control = open("/dev/loop-control", O_RDWR);
    check(file >= 0 && control >= 0 && ftruncate(file, 1 << 20) == 0, "/dev/loop-control");
    char path[32];
    snprintf(path, sizeof path, "/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
    disk = open(path, O_RDWR | O_DIRECT);
    struct loop_config config = {.fd = file, .info.lo_flags = LO_FLAGS_AUTOCLEAR};
    check(disk >= 0 && ioctl(disk, LOOP_CONFIGURE, &config) == 0, path);
    pin_to_one_cpu();
    time_steps(reads, read_block);
}
