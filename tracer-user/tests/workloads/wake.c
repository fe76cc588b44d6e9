// wake HOW ROUNDS: wakes the main thread over and over, while a bystander spins on its CPU.
#include "workload.h"
#include <arpa/inet.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <sys/ioctl.h>

#define PORT 4000

static const char *how;
static long rounds;
static int inlet = -1, outlet = -1, sender_cpu;
static atomic_long awaited = -1, sender, bystander;
static unsigned char packet[29];

static int new_network(void) {
    MUST(unshare(CLONE_NEWNET));
    return MUST(open("/proc/thread-self/ns/net", O_RDONLY));
}

static void configure(int network, const char *script) {
    MUST(setns(network, CLONE_NEWNET));
    if (system(script) != 0) unavailable("`ip` cannot make these network devices");
}

static int udp(const char *host, int listens) {
    struct sockaddr_in address = {AF_INET, htons(PORT), {inet_addr(host)}, {0}};
    int fd = MUST(socket(AF_INET, SOCK_DGRAM, 0));
    if (listens) MUST(bind(fd, (struct sockaddr *)&address, sizeof address));
    else MUST(connect(fd, (struct sockaddr *)&address, sizeof address));
    return fd;
}

static void join_containers(int bridged) {
    int a = new_network(), b = new_network(), hub = new_network();
    char script[512];
    sprintf(script,
            bridged ? "ip link add hub up type bridge"
                      " && ip link add pa up master hub type veth peer name eth netns /proc/self/fd/%d"
                      " && ip link add pb up master hub type veth peer name eth netns /proc/self/fd/%d"
                    : "ip link add eth netns /proc/self/fd/%d"
                      " type veth peer name eth netns /proc/self/fd/%d",
            a, b);
    configure(hub, script);
    configure(a, "ip addr add 10.0.0.1/24 dev eth && ip link set eth up");
    outlet = udp("10.0.0.1", 1);
    configure(b, "ip addr add 10.0.0.2/24 dev eth && ip link set eth up");
    inlet = udp("10.0.0.1", 0);
    // Links come up in the background, and the first packet waits for ARP.
    do {
        send(inlet, "", 1, 0);
        usleep(10000);
    } while (recv(outlet, script, 1, MSG_DONTWAIT) < 0);
    while (recv(outlet, script, 1, MSG_DONTWAIT) > 0) {}
}

// With IFF_NAPI, packets enter the stack from a poll routine, as a network card's do.
static void attach_card(void) {
    int network = new_network();
    struct ifreq request = {.ifr_name = "card", .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_NAPI};
    inlet = open("/dev/net/tun", O_RDWR);
    if (inlet < 0 || ioctl(inlet, TUNSETIFF, &request) < 0) unavailable("there is no tun device");
    configure(network, "ip addr add 10.0.0.1/24 dev card && ip link set card up");
    outlet = udp("10.0.0.1", 1);
    // IPv4 from 10.0.0.2, then UDP with one byte.
    unsigned char bytes[] = {0x45, 0, 0, 29, 0, 0, 0, 0, 64, 17, 0x66, 0xce, 10, 0, 0, 2, 10, 0, 0, 1,
                             0, 9, PORT >> 8, PORT & 255, 0, 9, 0, 0, 0};
    memcpy(packet, bytes, sizeof packet);
}

static void prepare(void) {
    if (IS(how, "pipe") || IS(how, "race")) {
        int ends[2];
        MUST(pipe(ends));
        outlet = ends[0], inlet = ends[1];
    } else if (IS(how, "loopback")) {
        configure(new_network(), "ip link set lo up");
        outlet = udp("127.0.0.1", 1), inlet = udp("127.0.0.1", 0);
    } else if (IS(how, "veth") || IS(how, "bridge")) {
        join_containers(IS(how, "bridge"));
    } else if (IS(how, "card")) {
        attach_card();
    } else if (IS(how, "disk")) {
        static char data[1 << 20] = {1};
        int file = MUST(open("data", O_WRONLY | O_CREAT, 0600));
        MUST(write(file, data, sizeof data));
        MUST(fsync(file));
        outlet = open("data", O_RDONLY | O_DIRECT);
        if (outlet < 0) unavailable("the temporary directory has no O_DIRECT");
    }
}

static void *stand_by(void *unused) {
    // Any other thread preempts it at once.
    MUST(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}));
    for (bystander = gettid();;) {}
    return unused;
}

static void *send_all(void *unused) {
    pin(sender_cpu);
    sender = gettid();
    for (long round = 0; round < rounds; round++) {
        for (int spins = 0; awaited < round; spins++)
            if (spins > 20000) usleep(50);
        // A race sweeps the wakeup across the reader's way into the scheduler.
        if (IS(how, "race")) for (volatile int i = 0; i < round % 500 * 4; i++) {}
        else usleep(500);
        MUST(write(inlet, packet, sizeof packet));
    }
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    how = argv[1], rounds = atol(argv[2]);
    prepare();
    sender_cpu = allowed_cpu(1);
    pin(allowed_cpu(0));
    start(stand_by, 0);
    if (inlet >= 0) start(send_all, 0);
    while (!bystander || (inlet >= 0 && !sender)) usleep(1000);
    static _Alignas(4096) char buffer[4096];
    SAY("pid=%d sender=%ld bystander=%ld", getpid(), (long)sender, (long)bystander);
    await_test();

    long blocks = thread_usage().ru_nvcsw, from = now();
    for (long round = 0; round < rounds; round++) {
        awaited = round;
        if (IS(how, "timer")) usleep(500);
        else if (IS(how, "disk")) MUST(pread(outlet, buffer, sizeof buffer, round % 256 * 4096));
        else MUST(read(outlet, buffer, sizeof buffer));
    }
    SAY("from=%ld to=%ld blocks=%ld", from, now(), thread_usage().ru_nvcsw - blocks);
}
