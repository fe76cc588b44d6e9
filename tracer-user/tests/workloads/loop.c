// Runs a loop of two instructions as often as its argument says.
#include "workload.h"

int main(int argc, char **argv) {
    long rounds = argc > 1 ? atol(argv[1]) : 1;
#ifdef __aarch64__
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(rounds) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds) : : "cc");
#endif
    return 0;
}
