// Holds files and threads for as long as it is told to. It runs one `COMMAND [N]` a line.
#include "workload.h"
#include <linux/bpf.h>
#include <sys/mman.h>

static void *mapped;
static atomic_long second_tid, told_to_end;
static pthread_t second;
static pthread_barrier_t together;

__attribute__((noipa)) void *spin_until_told(void *unused) {
    second_tid = gettid();
    while (!told_to_end) {}
    return unused;
}

static void *meet(void *unused) {
    pthread_barrier_wait(&together);
    return unused;
}

static void start_threads(long count) {
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_barrier_init(&together, NULL, count);
    for (long i = 0; i < count; i++) MUST(pthread_create(threads + i, &small, meet, NULL) ? -1 : 0);
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

// The kernel runs no sample's filter while it copies a value out of a map.
static void read_a_map(long millis) {
    static char value[1 << 16];
    int key = 0;
    union bpf_attr attr;
    memset(&attr, 0, sizeof attr);
    attr.map_type = BPF_MAP_TYPE_ARRAY, attr.max_entries = 1;
    attr.key_size = sizeof key, attr.value_size = sizeof value;
    int map = MUST(syscall(SYS_bpf, BPF_MAP_CREATE, &attr, sizeof attr));
    memset(&attr, 0, sizeof attr);
    attr.map_fd = map, attr.key = (long)&key, attr.value = (long)value;
    long end = nanos(CLOCK_THREAD_CPUTIME_ID) + millis * 1000000;
    while (nanos(CLOCK_THREAD_CPUTIME_ID) < end)
        MUST(syscall(SYS_bpf, BPF_MAP_LOOKUP_ELEM, &attr, sizeof attr));
}

static long run_command(const char *command, long n) {
    if (IS(command, "map")) {
        int file = MUST(open("disk/library", O_RDONLY));
        int flags = MAP_PRIVATE | (mapped ? MAP_FIXED : 0);
        mapped = (void *)MUST(mmap(mapped, 4096, PROT_READ | PROT_EXEC, flags, file, 0));
        close(file);
    } else if (IS(command, "unmap")) {
        MUST(munmap(mapped, 4096));
    } else if (IS(command, "generate")) {
        MUST(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    } else if (IS(command, "start-spinner")) {
        second = start(spin_until_told, 0);
        while (!second_tid) usleep(100);
        return second_tid;
    } else if (IS(command, "end-spinner")) {
        told_to_end = 1;
        pthread_join(second, NULL);
    } else if (IS(command, "start-sleeper")) {
        pthread_barrier_init(&together, NULL, 2);
        second = start(meet, 0);
    } else if (IS(command, "threads")) {
        pin(allowed_cpu(0));
        start_threads(n);
    } else if (IS(command, "read-a-map")) {
        read_a_map(n);
    } else {
        exit(99);
    }
    return 0;
}

int main(void) { serve(run_command); }
