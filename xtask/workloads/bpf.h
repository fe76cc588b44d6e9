// Tiny eBPF programs, written as instructions so that the benchmarks need no compiler for them.
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OP(op, to, from, offset, value) \
    {.code = op, .dst_reg = to, .src_reg = from, .off = offset, .imm = value}
#define SET(to, value) OP(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value)
#define EXIT SET(0, 0), OP(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)

// These tracepoints fire for every switch. Older kernels lack the last.
static const char *const TRACEPOINTS[] = {"sched_waking", "sched_switch", "sched_exit_tp"};

static inline int bpf(int command, void *attributes, unsigned size) {
    return syscall(SYS_bpf, command, attributes, size);
}

static inline int load(int type, int attach_type, const struct bpf_insn *code, int count) {
    union bpf_attr program = {.prog_type = type, .expected_attach_type = attach_type,
                              .insns = (long)code, .insn_cnt = count, .license = (long)"GPL"};
    int fd = bpf(BPF_PROG_LOAD, &program, sizeof program);
    check(fd >= 0, "loading a program");
    return fd;
}

// The kernel calls a tracepoint's programs in the order in which they were attached.
static inline void attach(int tracepoint, const struct bpf_insn *code, int count) {
    union bpf_attr link = {.raw_tracepoint = {(long)TRACEPOINTS[tracepoint],
                                              load(BPF_PROG_TYPE_RAW_TRACEPOINT, 0, code, count)}};
    int fd = bpf(BPF_RAW_TRACEPOINT_OPEN, &link, sizeof link);
    check(fd >= 0 || tracepoint == COUNT(TRACEPOINTS) - 1, TRACEPOINTS[tracepoint]);
}

// Runs the command as a child, so that the programs stay attached. Returns nonzero if it fails.
static inline int run(char **command) {
    int status;
    pid_t pid = fork();
    check(pid >= 0, "fork");
    if (pid == 0) check(execvp(command[0], command) == 0, command[0]);
    check(waitpid(pid, &status, 0) == pid, "waitpid");
    return status != 0;
}
