// stopwatch RECORDER... stopwatch COMMAND...: times what a recorder does in the scheduler's
// tracepoints. The outer one attaches programs that note the time before the recorder's run, and the
// inner one programs that read it after. It counts only events in its own PID namespace, and prints
// them as JSON. The kernel's own statistics would do, but are a setting of the whole machine.
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "bpf.h"

struct slot {
    long began, spent, events;
};

// A run that took longer lost its CPU to the hypervisor.
enum { LONGEST = 50000 };

#define COPY(to, from) OP(BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0)
#define CALL(helper) OP(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)
#define WIDE(to, kind, value) \
    OP(BPF_LD | BPF_DW | BPF_IMM, to, kind, 0, (int)(value)), OP(0, 0, 0, 0, (long)(value) >> 32)
#define STACK(to) COPY(to, 10), OP(BPF_ALU64 | BPF_ADD | BPF_K, to, 0, 0, -8)
#define ADD(field, from) OP(BPF_STX | BPF_DW | BPF_XADD, 6, from, 8 * field, 0)
#define ONLY_IF(test, reg, value) OP(BPF_JMP | test | BPF_K, reg, 0, 2, value), EXIT
// Into register 6.
#define SLOT(map, index) \
    OP(BPF_ST | BPF_W | BPF_MEM, 10, 0, -8, index), WIDE(1, BPF_PSEUDO_MAP_FD, map), STACK(2), \
    CALL(map_lookup_elem), ONLY_IF(BPF_JNE, 0, 0), COPY(6, 0)

static int outer(char **recorder) {
    union bpf_attr slots = {.map_type = BPF_MAP_TYPE_PERCPU_ARRAY, .key_size = 4,
                            .value_size = sizeof(struct slot), .max_entries = COUNT(TRACEPOINTS)};
    int map = bpf(BPF_MAP_CREATE, &slots, sizeof slots);
    struct bpf_map_info info = {0};
    union bpf_attr ask = {.info = {map, sizeof info, (long)&info}};
    check(map >= 0 && bpf(BPF_OBJ_GET_INFO_BY_FD, &ask, sizeof ask) == 0, "making a map");
    for (unsigned i = 0; i < COUNT(TRACEPOINTS); i++) {
        struct bpf_insn code[] = {SLOT(map, i), CALL(ktime_get_ns),
                                  OP(BPF_STX | BPF_DW | BPF_MEM, 6, 0, 0, 0), EXIT};
        attach(i, code, COUNT(code));
    }
    char id[16];
    snprintf(id, sizeof id, "%u", info.id);
    setenv("STOPWATCH_MAP", id, 1);
    return run(recorder);
}

static int inner(unsigned id, char **command) {
    union bpf_attr ask = {.map_id = id};
    int map = bpf(BPF_MAP_GET_FD_BY_ID, &ask, sizeof ask);
    struct stat ours;
    check(map >= 0 && stat("/proc/self/ns/pid", &ours) == 0, "finding the outer stopwatch");
    long device = major(ours.st_dev) << 20 | minor(ours.st_dev);
    for (unsigned i = 0; i < COUNT(TRACEPOINTS); i++) {
        struct bpf_insn code[] = {
            CALL(ktime_get_ns), COPY(7, 0), SLOT(map, i),
            OP(BPF_LDX | BPF_DW | BPF_MEM, 1, 6, 0, 0), OP(BPF_ALU64 | BPF_SUB | BPF_X, 7, 1, 0, 0),
            ONLY_IF(BPF_JLT, 7, LONGEST),
            WIDE(1, 0, device), WIDE(2, 0, ours.st_ino), STACK(3), SET(4, 8),
            CALL(get_ns_current_pid_tgid), ONLY_IF(BPF_JEQ, 0, 0),
            ADD(1, 7), SET(1, 1), ADD(2, 1), EXIT};
        attach(i, code, COUNT(code));
    }
    int failed = run(command);
    for (unsigned i = 0; i < COUNT(TRACEPOINTS); i++) {
        // As many as any kernel can have CPUs.
        static struct slot cpus[8192];
        struct slot all = {0};
        union bpf_attr lookup = {.map_fd = map, .key = (long)&i, .value = (long)cpus};
        check(bpf(BPF_MAP_LOOKUP_ELEM, &lookup, sizeof lookup) == 0, "reading the map");
        for (unsigned cpu = 0; cpu < COUNT(cpus); cpu++)
            all.spent += cpus[cpu].spent, all.events += cpus[cpu].events;
        printf("{\"%s\": %ld, \"%s events\": %ld}\n", TRACEPOINTS[i], all.spent, TRACEPOINTS[i], all.events);
    }
    return failed;
}

int main(int argc, char **argv) {
    const char *id = getenv("STOPWATCH_MAP");
    if (argc < 2) return 2;
    return id ? inner(atol(id), argv + 1) : outer(argv + 1);
}
