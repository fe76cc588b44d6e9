/* One function for each shape of control flow that compilers emit. */
#include <stdlib.h>

#define SHAPE __attribute__((noinline, used))

extern int other(int);
__attribute__((cold)) extern int rare(int);
extern int (*hook)(int);
extern int (*hooks[8])(int);
volatile int sink;

SHAPE void empty(void) {}
SHAPE int leaf(int x) { return x * 7 + sink; }
int synonym(int) __attribute__((alias("leaf")));
SHAPE int returns(int x) {
    if (x < 0) return sink;
    if (other(x)) return other(3) + 1;
    return 2;
}
SHAPE static int local(int x) { return other(x) + sink; }
SHAPE int tail_local(int x) { return local(x + 1); }
SHAPE int tail_import(int x) { return other(x); }
SHAPE int tail_global(int x) { return hook(x); }
SHAPE int tail_register(int (*f)(int), int x) { return f(other(x)); }
SHAPE int tail_array(int x) { return hooks[x & 7](x); }
static int (*const fixed[])(int) = {local, tail_local, returns, leaf};
SHAPE int tail_fixed(int x) { return fixed[x & 3](x); }
SHAPE int with_cold(int x) {
    int y = other(x);
    if (y == 5) { sink = rare(x); return rare(y) + 3; }
    return y + x;
}
SHAPE int dies(int x) {
    if (other(x)) abort();
    return x;
}
SHAPE void never(int x) { exit(other(x)); }
SHAPE int recursive(int x) { return x < 2 ? sink : recursive(x - 1) * recursive(x - 2) - sink; }
SHAPE int cases(int x, int y) {
    switch (x) {
    case 0: return y + sink;
    case 1: return other(y);
    case 2: return y * 5;
    case 3: sink = y; return 9;
    case 4: return hook(y);
    case 5: return rare(y) + rare(x);
    case 6: return y ^ 77;
    default: return 0;
    }
}
SHAPE int cases_in_loop(const unsigned char *p) {
    for (int y = 0;;) switch (*p++ & 7) {
        case 0: return y;
        case 1: y += other(y); break;
        case 2: y *= 3; break;
        case 3: sink = y; break;
        case 4: y ^= sink; break;
        case 5: y -= 9; break;
        case 6: y = other(2); break;
        case 7: y <<= 2; break;
    }
}
SHAPE int threaded(const unsigned char *p) {
    static void *const labels[] = {&&add, &&twice, &&done};
    int y = 0;
    goto *labels[*p++];
add: y += sink; goto *labels[*p++];
twice: y *= 2; goto *labels[*p++];
done: return y;
}
