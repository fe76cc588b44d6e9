// stages PARSE RENDER: spends so many milliseconds of CPU time in each, a tenth at a time.
#include "workload.h"

__attribute__((noipa)) void parse(long millis) { burn(millis); }

__attribute__((noipa)) void render(long millis) { burn(millis); }

int main(int count, char **words) {
    if (count != 3) return 99;
    // This counts against a running total, so that what `burn` overshoots does not add up.
    long due = 0;
    for (int step = 0; step < 20; step++) {
        due += atol(words[1 + step % 2]) / 10;
        (step % 2 ? render : parse)(due - nanos(CLOCK_THREAD_CPUTIME_ID) / 1000000);
    }
    SAY("cpu=%ld", nanos(CLOCK_PROCESS_CPUTIME_ID));
}
