// spawn many COUNT: processes `spawn child N`, which exit at once with N % 256, eight at a time.
// spawn huge: one process with 1 MB of arguments.
#include "workload.h"

static void launch(char **argv) {
    if (MUST(fork()) == 0) MUST(execv("/proc/self/exe", argv));
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    if (IS(argv[1], "child")) return atoi(argv[2]) % 256;
    if (IS(argv[1], "many")) {
        for (int i = 0; i < atoi(argv[2]); i++) {
            char number[16];
            sprintf(number, "%d", i);
            launch((char *[]){"spawn", "child", number, NULL});
            if (i >= 7) wait(NULL);
        }
    } else {
        static char word[1000], *args[1004] = {"spawn", "child", "0"};
        memset(word, 'x', sizeof word - 1);
        for (int i = 3; i < 1003; i++) args[i] = word;
        launch(args);
    }
    while (wait(NULL) > 0) {}
}
