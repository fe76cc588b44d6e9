// loaded KIND:ID...: counts how many of these BPF objects exist, without taking a reference to any.
#include "workload.h"
#include <linux/bpf.h>

int main(int argc, char **argv) {
    int count = 0;
    for (int i = 1; i < argc; i++) {
        const char *kind = strtok(argv[i], ":");
        unsigned id = atol(strtok(NULL, ":"));
        int next = IS(kind, "prog_id")  ? BPF_PROG_GET_NEXT_ID
                   : IS(kind, "map_id") ? BPF_MAP_GET_NEXT_ID
                                        : BPF_LINK_GET_NEXT_ID;
        union bpf_attr attr;
        memset(&attr, 0, sizeof attr);
        attr.start_id = id - 1;
        if (syscall(SYS_bpf, next, &attr, sizeof attr) == 0) count += attr.next_id == id;
        else if (errno != ENOENT) MUST(-1);
    }
    SAY("count=%d", count);
}
