// Static probes, with notes written by hand so that it builds for any guest. Each line of input is a
// command and a number, and is answered with `from`, `to` and `result`.
#include "workload.h"

// A probe's note holds its address, the address of a marker section, its semaphore and three strings.
#define NOTED(name, semaphore, format, ...)                                                       \
    __asm__ volatile("1: nop\n.pushsection .note.stapsdt,\"\",%%note\n.balign 4\n"                \
                     ".4byte 8, 3f-2f, 3\n.asciz \"stapsdt\"\n2: .8byte 1b, marker, " semaphore   \
                     "\n.asciz \"shop\", \"" name "\", \"" format "\"\n3: .balign 4\n.popsection" \
                     :: __VA_ARGS__)
__asm__(".pushsection .stapsdt.base,\"a\"\nmarker: .byte 0\n.popsection");

volatile unsigned short listeners __attribute__((section(".probes")));
static short level = -300;

static void gauge(long n) {
    volatile int on_stack = -7;
    NOTED("gauge", "listeners", "-8@%0 -4@%1 -2@%2 1@%3 -4@%4", "r"(n), "m"(on_stack), "r"((long)level), "r"(0x1ffL), "n"(42));
}

__attribute__((noipa)) static void open_order(long id) { NOTED("open", "0", "-8@%0 -8@%1", "r"(id), "r"(10 * id)); }
__attribute__((noipa)) static void close_order(long id) { NOTED("close", "0", "-8@%0", "r"(id)); }

__attribute__((noipa)) static void label(long id, const char *text, const char *bytes, int len) {
    NOTED("label", "0", "-8@%0 8@%1 8@%2 -4@%3", "r"(id), "r"(text), "r"(bytes), "r"((long)len));
    close_order(id);
}

// The strings are on the stack, since a literal's page may not be in memory yet.
static void labels(void) {
    char plain[] = "plain", counted[] = "counted", invalid[] = "a\xff" "b", secret[] = "token=hunter2x", large[2001] = "";
    for (int i = 0; i < 1000; i++) strcat(large, "x ");
    label(1, plain, counted, 3);
    label(2, NULL, NULL, 0);
    label(3, (char *)8, (char *)8, 5);
    label(4, invalid, secret, -1);
    label(5, large, large, 2000);
    large[512] = 0;
    label(6, large, large, 512);
}

__attribute__((noipa)) static void linger(long millis, const char *text) {
    usleep(1000 * millis);
    labels();
    __asm__ volatile("");
}

static void *close_all(void *count) {
    for (long id = 1; id <= (long)count; id++) close_order(id);
    return (void *)(long)gettid();
}

static long run_command(const char *command, long n) {
    if (IS(command, "listeners")) return listeners;
    if (IS(command, "gauge")) {
        for (long i = 0; i < n && listeners; i++) gauge(i - 1);
    } else if (IS(command, "labels")) {
        labels();
    } else if (IS(command, "linger")) {
        char text[32];
        sprintf(text, "%ld ms", n);
        linger(n, text);
    } else if (IS(command, "nested")) {
        for (long id = 1; id <= n; id++) open_order(id);
        usleep(20000);
        for (long id = n; id >= 1; id--) close_order(id);
    } else if (IS(command, "handed")) {
        // The spans are closed in the order in which they were opened, by another thread.
        void *closer;
        for (long id = 1; id <= n + 1; id++) open_order(id);
        pthread_join(start(close_all, n), &closer);
        return (long)closer;
    }
    return n;
}

int main(void) {
    serve(run_command);
}
