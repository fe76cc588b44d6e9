// Runs BPF programs of its own, which are attached to nothing. `NAME MILLIS` unloads the last one, loads
// one called NAME and runs it for so long.
#include "workload.h"
#include <linux/bpf.h>

#define STEPS 400

static int load(const char *name) {
    struct bpf_insn code[STEPS + 2] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1}};
    for (int i = 1; i <= STEPS; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 77};
    code[STEPS + 1].code = BPF_JMP | BPF_EXIT;
    union bpf_attr attr;
    memset(&attr, 0, sizeof attr);
    attr.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    attr.insns = (unsigned long)code;
    attr.insn_cnt = STEPS + 2;
    attr.license = (unsigned long)"MIT";
    snprintf(attr.prog_name, sizeof attr.prog_name, "%s", name);
    return MUST(syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof attr));
}

static long run_command(const char *name, long millis) {
    static int program = -1;
    if (program >= 0) close(program);
    // The kernel frees a program after a grace period. Waiting for one lets the next take its place.
    syscall(SYS_membarrier, 1, 0, 0);
    program = load(name);
    long end = nanos(CLOCK_THREAD_CPUTIME_ID) + millis * 1000000;
    while (nanos(CLOCK_THREAD_CPUTIME_ID) < end) {
        char packet[64] = {0};
        union bpf_attr attr;
        memset(&attr, 0, sizeof attr);
        attr.test.prog_fd = program;
        attr.test.data_in = (unsigned long)packet;
        attr.test.data_size_in = sizeof packet;
        attr.test.repeat = 1000;
        MUST(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &attr, sizeof attr));
    }
    return 0;
}

int main(void) { serve(run_command); }
