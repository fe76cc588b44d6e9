// planted CAUSE: `handle` is slow for that cause when it is given a number above 0, and quick when
// given 0. Each line of input is such a number. A thread named `decoy` is busy throughout.
#include "workload.h"

#include <arpa/inet.h>

#define NAMED __attribute__((noipa))

static const char *cause;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int locked;
static int to_next, from_next, orders[2];

NAMED static void checkpoint(long millis) { burn(millis); }

static void put(int fd, long value) { MUST(write(fd, &value, sizeof value)); }

static long get(int fd) {
    long value;
    if (read(fd, &value, sizeof value) != sizeof value) _exit(0);
    return value;
}

// The decoy has its own CPU where there are two, and gives way to anybody.
static void *decoy(void *cpu) {
    prctl(PR_SET_NAME, "decoy");
    pin((long)cpu);
    MUST(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}));
    for (;;) {}
    return NULL;
}

static void *holder(void *unused) {
    prctl(PR_SET_NAME, "holder");
    for (;;) {
        long millis = get(orders[0]);
        pthread_mutex_lock(&lock);
        locked = 1;
        checkpoint(millis);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

// Forks a process that passes each number on to `more` others, the last of which works that long.
static void chain(int more) {
    int down[2], up[2];
    MUST(pipe(down) | pipe(up));
    if (MUST(fork()) > 0) {
        close(down[0]), close(up[1]);
        to_next = down[1], from_next = up[0];
        return;
    }
    close(down[1]), close(up[0]);
    prctl(PR_SET_NAME, more ? "middle" : "last");
    if (more) chain(more - 1);
    for (;;) {
        long millis = get(down[0]);
        if (more) put(to_next, millis), get(from_next);
        else checkpoint(millis);
        put(up[1], 0);
    }
}

static long server(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = MUST(socket(AF_INET, SOCK_STREAM, 0));
    MUST(bind(listener, (void *)&address, sizeof address) | listen(listener, 1));
    MUST(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
    long pid = MUST(fork());
    if (pid == 0) {
        prctl(PR_SET_NAME, "server");
        for (int peer = MUST(accept(listener, NULL, NULL));; put(peer, 0)) checkpoint(get(peer));
    }
    to_next = from_next = MUST(socket(AF_INET, SOCK_STREAM, 0));
    MUST(connect(to_next, (void *)&address, sizeof address));
    return pid;
}

NAMED static void read_disk(long millis) {
    static _Alignas(4096) char block[1 << 20];
    for (long end = now() + millis * 1000000; now() < end;) MUST(pread(from_next, block, sizeof block, 0));
}

static void open_disk(void) {
    static char block[1 << 20] = {1};
    int file = MUST(open("data", O_WRONLY | O_CREAT, 0600));
    MUST(write(file, block, sizeof block) | fsync(file));
    from_next = open("data", O_RDONLY | O_DIRECT);
    if (from_next < 0) unavailable("the temporary directory has no O_DIRECT");
}

NAMED static void doze(long millis) {
    if (millis) usleep(millis * 1000);
    __asm__ volatile("");
}

NAMED long handle(long millis) {
    if (IS(cause, "lock")) pthread_mutex_lock(&lock), pthread_mutex_unlock(&lock);
    else if (IS(cause, "pipes") || IS(cause, "tcp")) put(to_next, millis), get(from_next);
    else if (IS(cause, "disk")) read_disk(millis);
    else if (IS(cause, "sleep")) doze(millis);
    else checkpoint(millis);
    __asm__ volatile("");
    return millis;
}

int main(int argc, char **argv) {
    long other = 0;
    cause = argc > 1 ? argv[1] : "";
    if (IS(cause, "pipes")) chain(1);
    if (IS(cause, "tcp")) other = server();
    if (IS(cause, "disk")) open_disk();
    if (IS(cause, "lock")) MUST(pipe(orders)), start(holder, 0);
    if (!IS(cause, "quota")) start(decoy, allowed_cpu(1));
    else if (MUST(fork()) == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), decoy((void *)(long)allowed_cpu(1));
    if (IS(cause, "cpu") || IS(cause, "quota")) pin(allowed_cpu(0));
    SAY("pid=%d other=%ld", getpid(), other);
    for (long millis; scanf("%ld", &millis) == 1;) {
        if (IS(cause, "lock") && millis) {
            put(orders[1], millis);
            while (!atomic_exchange(&locked, 0)) usleep(100);
        }
        long from = now();
        handle(millis);
        SAY("from=%ld to=%ld", from, now());
    }
}
