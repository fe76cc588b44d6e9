// A puppet that makes known system calls, and runs out of memory.
#include "workload.h"

#include <sys/mman.h>

static void ignore(int signal) { (void)signal; }

// Returns a path in a page that this process has not touched, so it is not mapped yet.
static const char *untouched(void) {
    static const char PATH[] = "/absent/untouched";
    int fd = MUST(memfd_create("path", 0));
    MUST(write(fd, PATH, sizeof PATH));
    return mmap(NULL, sizeof PATH, PROT_READ, MAP_SHARED, fd, 0);
}

static void eat(void) {
    prctl(PR_SET_NAME, "glutton");
    // The amount is bounded, in case no limit applies.
    for (int mebibytes = 0; mebibytes < 128; mebibytes++)
        mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    exit(0);
}

__attribute__((noinline)) static void signal_self(long times) {
    for (long i = 0; i < times; i++) raise(SIGUSR1);
}

static long run_command(const char *command, long n) {
    if (IS(command, "signal")) signal_self(n);
    if (IS(command, "chdir"))
        for (long i = 0; i < n; i++) syscall(SYS_chdir, "/absent?password=hunter2x");
    if (IS(command, "untouched")) syscall(SYS_chdir, untouched());
    if (IS(command, "sleep")) syscall(SYS_nanosleep, &(struct timespec){n / 1000, n % 1000 * 1000000}, NULL);
    if (IS(command, "rename")) prctl(PR_SET_NAME, "token=hunter2x");
    if (IS(command, "eat") || IS(command, "kill") || IS(command, "exec")) {
        int child = MUST(fork());
        if (child == 0 && IS(command, "eat")) eat();
        if (child == 0 && IS(command, "exec")) MUST(execl(strdup("/proc/self/exe"), "in_kernel", "exit", NULL));
        if (child == 0) raise(SIGKILL);
        MUST(waitpid(child, NULL, 0));
        return child;
    }
    return 0;
}

int main(int count, char **arguments) {
    (void)arguments;
    if (count > 1) return 0;
    signal(SIGUSR1, ignore);
    serve(run_command);
}
