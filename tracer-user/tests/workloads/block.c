// block REASON: blocks once in that way, and says between which times.
#include "workload.h"
#include <linux/futex.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

static const struct timespec SHORT = {.tv_nsec = 20000000};

static volatile char *uncached_page(void) {
    static char page[1 << 16] = {1};
    unlink("page");
    int file = MUST(open("page", O_RDWR | O_CREAT, 0600));
    MUST(write(file, page, sizeof page));
    MUST(fsync(file));
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    char *mapped = (char *)MUST(mmap(NULL, sizeof page, PROT_READ, MAP_SHARED, file, 0));
    close(file);
    return mapped;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    const char *reason = argv[1];
    int word = 0, pair[2];
    struct timeval timeout = {.tv_usec = SHORT.tv_nsec / 1000};
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    MUST(setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout));

    // On a busy machine, what it waits for may be there already.
    for (int attempt = 0; attempt < 100; attempt++) {
        volatile char *page = IS(reason, "page_fault") ? uncached_page() : NULL;
        if (IS(reason, "child") && MUST(fork()) == 0) _exit(nanosleep(&SHORT, NULL));
        long blocks = thread_usage().ru_nvcsw, from = now();
        if (IS(reason, "futex")) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &SHORT);
        if (IS(reason, "sleep")) syscall(SYS_nanosleep, &SHORT, NULL);
        if (IS(reason, "poll")) ppoll(NULL, 0, &SHORT, NULL);
        if (IS(reason, "io")) recv(pair[0], &word, 1, 0);
        if (IS(reason, "child")) wait4(-1, NULL, 0, NULL);
        if (page) word = *page;
        long to = now();
        if (thread_usage().ru_nvcsw > blocks) {
            SAY("pid=%d from=%ld to=%ld", getpid(), from, to);
            return 0;
        }
    }
    unavailable("nothing made the workload block");
}
