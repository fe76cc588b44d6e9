// floor [FILE OFFSET...] -- COMMAND...: runs it with programs that do nothing, at these offsets of
// the file, or else on the scheduler's tracepoints. No eBPF tracer can cost less.
#include <string.h>

#include "bpf.h"

static const struct bpf_insn NOTHING[] = {EXIT};

// This is from Linux 6.6, which is newer than the headers may be.
enum { UPROBE_MULTI = 48 };
struct uprobes {
    __u32 program, target, attach_type, flags;
    __u64 path, offsets, semaphores, cookies;
    __u32 count, uprobe_flags, pid, unused;
};

int main(int argc, char **argv) {
    __u64 offsets[argc];
    int at = 1;
    for (; at < argc && strcmp(argv[at], "--"); at++) offsets[at] = strtoul(argv[at], NULL, 0);
    if (at + 1 >= argc) return 2;
    if (at == 1) {
        for (unsigned i = 0; i < COUNT(TRACEPOINTS); i++) attach(i, NOTHING, COUNT(NOTHING));
    } else {
        struct uprobes link = {
            .program = load(BPF_PROG_TYPE_KPROBE, UPROBE_MULTI, NOTHING, COUNT(NOTHING)),
            .attach_type = UPROBE_MULTI, .path = (long)argv[1],
            .offsets = (long)&offsets[2], .count = at - 2};
        check(bpf(BPF_LINK_CREATE, &link, sizeof link) >= 0, "attaching uprobes (Linux 6.6 or later)");
    }
    return run(argv + at + 1);
}
