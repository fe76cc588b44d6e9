// rings CPUS BPF_RING SWITCH_RING MAPPINGS SAMPLES: makes and maps what tracer would for so many CPUs, with
// these sizes in KiB, and prints how long that took. The perf events stay disabled.
#include <linux/perf_event.h>
#include <sys/mman.h>

#include "bpf.h"

static void map(int fd, long size, long offset) {
    check(fd >= 0 && mmap(NULL, size, PROT_READ, MAP_SHARED, fd, offset) != MAP_FAILED, "a ring");
}

int main(int argc, char **argv) {
    if (argc != 6) return 2;
    long cpus = atol(argv[1]), page = getpagesize(), size[4], began = now(CLOCK_MONOTONIC);
    for (int i = 0; i < 4; i++) size[i] = atol(argv[i + 2]) << 10;
    union bpf_attr slots = {.map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = 1024,
                            .max_entries = cpus * size[1] / 1024, .map_flags = BPF_F_MMAPABLE};
    map(bpf(BPF_MAP_CREATE, &slots, sizeof slots), cpus * size[1], 0);
    for (long cpu = 0; cpu < cpus; cpu++) {
        union bpf_attr ring = {.map_type = BPF_MAP_TYPE_RINGBUF, .max_entries = size[0]};
        map(bpf(BPF_MAP_CREATE, &ring, sizeof ring), page + size[0], page);
        for (int i = 2; i < 4; i++) {
            struct perf_event_attr event = {.type = PERF_TYPE_SOFTWARE, .size = sizeof event,
                                            .config = PERF_COUNT_SW_DUMMY, .disabled = 1};
            map(syscall(SYS_perf_event_open, &event, 0, -1, -1, 0), page + size[i], 0);
        }
    }
    printf("{\"ring_time\": %ld, \"ring_bytes\": %ld}\n", now(CLOCK_MONOTONIC) - began,
           cpus * (size[0] + size[1] + size[2] + size[3]));
}
