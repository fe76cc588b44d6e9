// Runs a command one instruction at a time, and keeps its true call stack from the calls that it
// makes. It holds the command at random points, and prints for each
//   TIME TID ADDRESS RETURN_ADDRESS...
// The arguments are the number of points, and the command. Counting begins when that stops itself.
#include "workload.h"

#ifdef __x86_64__
#include <sys/ptrace.h>
#include <sys/user.h>

static struct { unsigned long slot, address; } calls[4096];
static int depth;

static struct user_regs_struct registers(pid_t pid) {
    struct user_regs_struct all;
    MUST(ptrace(PTRACE_GETREGS, pid, 0, &all));
    return all;
}

int main(int count, char **words) {
    pin(allowed_cpu(getpid()));
    pid_t pid = MUST(fork());
    if (pid == 0) {
        MUST(ptrace(PTRACE_TRACEME, 0, 0, 0));
        MUST(execv(words[2], words + 2));
    }
    int status;
    MUST(waitpid(pid, &status, 0));
    MUST(ptrace(PTRACE_CONT, pid, 0, 0));
    MUST(waitpid(pid, &status, 0));
    struct user_regs_struct before = registers(pid);
    unsigned long word = before.cs == 0x23 ? 4 : 8;
    for (int points = atoi(words[1]); points && WIFSTOPPED(status);) {
        MUST(ptrace(PTRACE_SINGLESTEP, pid, 0, 0));
        MUST(waitpid(pid, &status, 0));
        struct user_regs_struct after = registers(pid);
        while (depth && calls[depth - 1].slot < after.rsp) depth--;
        if (after.rsp == before.rsp - word) {
            unsigned long top = ptrace(PTRACE_PEEKDATA, pid, after.rsp, 0) & (-1UL >> (64 - 8 * word));
            if (top - before.rip - 2 < 7 && top != after.rip)
                calls[depth].slot = after.rsp, calls[depth++].address = top;
        }
        before = after;
        if (rand() % 60) continue;
        points--;
        usleep(1500);
        printf("%ld %d %llu", now(), pid, after.rip);
        for (int frame = depth; frame--;) printf(" %lu", calls[frame].address);
        putchar('\n');
    }
    // The last stack is taken as the command resumes.
    MUST(ptrace(PTRACE_SINGLESTEP, pid, 0, 0));
    MUST(waitpid(pid, &status, 0));
    MUST(ptrace(PTRACE_CONT, pid, 0, SIGKILL));
    MUST(waitpid(pid, &status, 0));
}
#else
int main(void) { unavailable("it follows only the calls of x86"); }
#endif
