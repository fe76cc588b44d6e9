// measure COMMAND...: runs it, then prints as JSON what it and its descendants used.
// Every recorder is measured by this, not by its own account.
#include <sys/wait.h>

#include "common.h"

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    long spawned = now(CLOCK_REALTIME);
    pid_t pid = fork();
    check(pid >= 0, "fork");
    if (pid == 0) check(execvp(argv[1], argv + 1) == 0, argv[1]);

    int status;
    struct rusage usage;
    check(wait4(pid, &status, 0, &usage) == pid, "wait4");
    printf("{\"spawned\": %ld, \"exited\": %ld, \"all_cpu\": %ld, \"max_rss\": %ld}\n", spawned,
           now(CLOCK_REALTIME), cpu_time(&usage), usage.ru_maxrss * 1024);
    return status != 0;
}
