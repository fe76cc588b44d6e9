// storm SECONDS: forks without pause. Each child trades a few bytes with its parent, and every
// fourth then runs a program. Prints the number of forks as JSON.
#include <sys/wait.h>

#include "common.h"

enum { ROUND_TRIPS = 20, EXEC_EVERY = 4 };

int main(int argc, char **argv) {
    long seconds = only_argument(argc, argv), forks = 0;
    if (seconds == 0) return 0;
    int ping[2], pong[2];
    char byte = 0;
    check(pipe(ping) == 0 && pipe(pong) == 0, "pipe");

    for (long end = now(CLOCK_MONOTONIC) + seconds * 1000000000; now(CLOCK_MONOTONIC) < end; forks++) {
        pid_t pid = fork();
        check(pid >= 0, "fork");
        if (pid == 0) {
            for (int trip = 0; trip < ROUND_TRIPS; trip++)
                check(read(ping[0], &byte, 1) == 1 && write(pong[1], &byte, 1) == 1, "child");
            if (forks % EXEC_EVERY == 0) execl(argv[0], argv[0], "0", NULL);
            _exit(0);
        }
        for (int trip = 0; trip < ROUND_TRIPS; trip++)
            check(write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1, "parent");
        check(waitpid(pid, NULL, 0) == pid, "waitpid");
    }
    printf("{\"forks\": %ld}\n", forks);
}
