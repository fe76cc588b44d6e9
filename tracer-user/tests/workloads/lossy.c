// An HTTP server, and as its child a client that loses packets, in a network namespace of their own.
#include "workload.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#define SET(fd, level, name, value) MUST(setsockopt(fd, level, name, &(int){value}, sizeof(int)))

static const char REQUEST[] = "GET /lost HTTP/1.1\r\n\r\n";
static const char ANSWER[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
static struct sockaddr_in address = {.sin_family = AF_INET};
static int connection;

enum loss { OF_REQUEST, OF_ANSWER };

struct exchange {
    int fd, tid, drops;
    enum loss loss;
};

static void *answer(void *fd) {
    char bytes[256];
    while (read((long)fd, bytes, sizeof bytes) > 0) {
        // The request is acknowledged by itself, so that only the answer can be lost.
        SET((long)fd, IPPROTO_TCP, TCP_QUICKACK, 1);
        MUST(write((long)fd, ANSWER, strlen(ANSWER)));
    }
    return NULL;
}

static int dial(void) {
    int fd = MUST(socket(AF_INET, SOCK_STREAM, 0));
    MUST(connect(fd, (void *)&address, sizeof address));
    return fd;
}

static int drops(int fd) {
    uint32_t info[SK_MEMINFO_VARS];
    MUST(getsockopt(fd, SOL_SOCKET, SO_MEMINFO, info, &(socklen_t){sizeof info}));
    return info[SK_MEMINFO_DROPS];
}

static int is_asleep(int tid) {
    char text[512] = "";
    sprintf(text, "/proc/self/task/%d/stat", tid);
    int fd = MUST(open(text, O_RDONLY));
    text[MUST(read(fd, text, sizeof text - 1))] = 0;
    close(fd);
    return strstr(text, ") S ") != NULL;
}

static int unacknowledged(int fd) {
    struct tcp_info info;
    MUST(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    return info.tcpi_unacked;
}

// Ends the loss once a packet is gone and the thread waits, so that a retransmit finds it waiting.
static void *mend(void *argument) {
    struct exchange *it = argument;
    while (!(it->loss == OF_ANSWER ? drops(it->fd) > it->drops : unacknowledged(it->fd)) || !is_asleep(it->tid))
        usleep(2000);
    if (it->loss == OF_ANSWER) SET(it->fd, SOL_SOCKET, SO_DETACH_FILTER, 0);
    SET(it->fd, IPPROTO_IP, IP_TTL, 64);
    return NULL;
}

static void exchange(int fd, enum loss loss, const char *wait) {
    struct exchange it = {fd, gettid(), drops(fd), loss};
    struct sock_filter only_headers[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, 56, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, -1),
    };
    struct sock_fprog filter = {4, only_headers};
    if (loss == OF_ANSWER) MUST(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter));
    if (loss == OF_REQUEST) SET(fd, IPPROTO_IP, IP_TTL, 1);
    pthread_t mender = start(mend, (long)&it);
    MUST(write(fd, REQUEST, strlen(REQUEST)));
    if (IS(wait, "poll")) MUST(poll(&(struct pollfd){fd, POLLIN}, 1, -1));
    if (IS(wait, "epoll")) {
        int set = MUST(epoll_create1(0));
        struct epoll_event event = {EPOLLIN};
        MUST(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event));
        MUST(epoll_wait(set, &event, 1, -1));
        close(set);
    }
    char bytes[256];
    MUST(read(fd, bytes, sizeof bytes));
    pthread_join(mender, NULL);
}

static atomic_int is_done;

static void *lose_elsewhere(void *unused) {
    exchange(dial(), OF_ANSWER, "read");
    is_done = 1;
    return unused;
}

// Returns the kernel's count of this namespace's retransmits.
static long retransmitted(void) {
    FILE *counts = fopen("/proc/self/net/snmp", "r");
    char line[1024];
    long count = -1;
    while (fgets(line, sizeof line, counts))
        sscanf(line, "Tcp: %*d %*d %*d %*d %*d %*d %*d %*d %*d %*d %*d %ld", &count);
    fclose(counts);
    return count;
}

static long run_command(const char *command, long loss) {
    if (IS(command, "count")) return retransmitted();
    if (IS(command, "port")) return ntohs(address.sin_port);
    if (IS(command, "dial")) {
        connection = dial();
    } else if (IS(command, "beside")) {
        // This thread waits on its own connection, while another of the same two programs has a loss.
        pthread_detach(start(lose_elsewhere, 0));
        while (!is_done) poll(&(struct pollfd){connection, POLLIN}, 1, 300);
    } else {
        exchange(connection, loss, command);
    }
    struct sockaddr_in own;
    MUST(getsockname(connection, (void *)&own, &(socklen_t){sizeof own}));
    return ntohs(own.sin_port);
}

int main(void) {
    if (unshare(CLONE_NEWNET) != 0) unavailable("there are no network namespaces");
    int listener = MUST(socket(AF_INET, SOCK_STREAM, 0));
    MUST(ioctl(listener, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}));
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    SET(listener, IPPROTO_IP, IP_MINTTL, 2);
    MUST(bind(listener, (void *)&address, sizeof address));
    MUST(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
    MUST(listen(listener, 8));
    if (MUST(fork()) == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_NAME, "client");
        close(listener);
        connection = dial();
        serve(run_command);
        return 0;
    }
    for (;;) start(answer, MUST(accept(listener, NULL, NULL)));
}
