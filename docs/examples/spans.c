// cc -O2 -o spans spans.c        (sys/sdt.h is in Debian's systemtap-sdt-dev)
#include <sys/sdt.h>
#include <unistd.h>

static void parse(long bytes) {
    DTRACE_PROBE1(shop, parse_begin, bytes);  // a span on one thread
    usleep(1000);
    DTRACE_PROBE(shop, parse_end);
}

int main(void) {
    for (long id = 1; id <= 3; id++) {
        DTRACE_PROBE1(shop, request_begin, id);  // any thread may end it, in any order
        DTRACE_PROBE1(shop, in_flight, id);      // a gauge
        parse(100 * id);
    }
    for (long id = 1; id <= 3; id++) DTRACE_PROBE1(shop, request_end, id);
}
