// calls NUMBER: calls `probed` that often. It also has 2,000 functions that it never calls.
#include "common.h"

#define FUNCTION(n) __attribute__((noipa)) long idle##n(long x) { return x + 1##n; }
#define TEN(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7) F(n##8) F(n##9)
#define BY_TEN(n) TEN(FUNCTION, n)
#define HUNDRED(n) BY_TEN(n##0) BY_TEN(n##1) BY_TEN(n##2) BY_TEN(n##3) BY_TEN(n##4) \
                   BY_TEN(n##5) BY_TEN(n##6) BY_TEN(n##7) BY_TEN(n##8) BY_TEN(n##9)
#define THOUSAND(n) HUNDRED(n##0) HUNDRED(n##1) HUNDRED(n##2) HUNDRED(n##3) HUNDRED(n##4) \
                    HUNDRED(n##5) HUNDRED(n##6) HUNDRED(n##7) HUNDRED(n##8) HUNDRED(n##9)
THOUSAND(0)
THOUSAND(1)

__attribute__((noipa)) static long helper(long x) { return x; }

// It begins with a push and ends with a return, as most functions do.
__attribute__((noipa)) long probed(long x) { return helper(x) + 1; }

static void call(void) { probed(0); }

int main(int argc, char **argv) {
    long began = now(CLOCK_REALTIME);
    time_steps(only_argument(argc, argv), call);
    printf("{\"began\": %ld, \"ended\": %ld}\n", began, now(CLOCK_REALTIME));
}
