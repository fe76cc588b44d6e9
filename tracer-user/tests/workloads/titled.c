// titled [ARGUMENT...]: makes each line of its input its title, as servers do, and waits for the next.
#include "workload.h"

extern char **environ;

int main(int count, char **words) {
    char *start = words[0], *end = strchr(words[count - 1], 0) + 1, *arguments_end = end;
    for (char **variable = environ; *variable == end; variable++) end = strchr(end, 0) + 1;
    SAY("room=%ld", (long)(end - start));
    for (char line[1024]; fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\n")] = 0;
        // The environment stays as it is behind a title that runs into it.
        memset(start, 0, arguments_end - start);
        snprintf(start, end - start, "%s", line);
        SAY("set=%ld", nanos(CLOCK_MONOTONIC));
    }
}
