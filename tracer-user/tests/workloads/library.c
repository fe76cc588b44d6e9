// Goes through much of the C library, for ever. With an argument, it stops itself first.
#include "workload.h"
#include <regex.h>

static int compare(const void *a, const void *b) { return strcmp(a, b); }

__attribute__((noinline)) static int round_of(int seed) {
    char words[6][24], *text = malloc(40 + seed % 3000);
    for (int i = 0; i < 6; i++) snprintf(words[i], sizeof *words, i ? "%x-%s" : "%d", seed * 7919 % (i + 99), "word");
    qsort(words, 6, sizeof *words, compare);
    int number = strtod(words[seed % 6], NULL);
    sscanf(words[0], "%d", &number);
    time_t time = seed * 99991L;
    strftime(text, 40, "%F %T", gmtime(&time));
    if (seed % 8 == 1) {
        regex_t pattern;
        regcomp(&pattern, "[0-9]+", REG_EXTENDED);
        number += regexec(&pattern, text, 0, NULL, 0);
        regfree(&pattern);
    }
    fclose(fopen("/dev/null", "r"));
    free(text);
    return number;
}

int main(int count, char **words) {
    if (count > 1) raise(SIGSTOP);
    else SAY("pid=%d", getpid());
    for (volatile int seed = 0;; seed = (seed + 1) % 10000) round_of(seed);
}
