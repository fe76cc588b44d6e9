// Floods a socket of its own, in a network namespace of its own. It runs one `COMMAND [N]` a line.
#include "workload.h"
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

static int sender;

// Has that CPU receive the packets, while this thread sends them from another.
static void steer(int cpu) {
    int other = allowed_cpu(allowed_cpu(0) == cpu);
    if (other == cpu || cpu > 31) unavailable("it needs two CPUs");
    pin(other);
    MUST(unshare(CLONE_NEWNS));
    MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    mkdir("sys", 0700);
    if (mount("sysfs", "sys", "sysfs", 0, NULL)) unavailable("sysfs cannot be mounted");
    int mask = open("sys/class/net/lo/queues/rx-0/rps_cpus", O_WRONLY);
    if (mask < 0 || dprintf(mask, "%x\n", 1u << cpu) < 0) unavailable("packets cannot be steered");
}

static long cpu_ticks(int cpu, int column) {
    FILE *stat = fopen("/proc/stat", "r");
    char line[512];
    long n[8] = {0}, own = -1;
    while (own != cpu && fgets(line, sizeof line, stat))
        if (line[3] != ' ')
            sscanf(line, "cpu%ld %ld %ld %ld %ld %ld %ld %ld %ld", &own, n, n + 1, n + 2, n + 3, n + 4,
                   n + 5, n + 6, n + 7);
    fclose(stat);
    return n[column];
}

// The receiver divides each datagram into 60 packets, so it has most of the work. The pauses are
// random, so that the flood keeps no step with the tick.
static void flood(long millis, long max_pause) {
    static char bytes[60 * 100];
    for (int64_t end = now() + millis * 1000000; now() < end;) {
        for (int i = 0; i < 4; i++) MUST(send(sender, bytes, sizeof bytes, 0));
        for (int64_t until = now() + random() % max_pause; now() < until;) {}
    }
}

// A flood lasts until the receiving CPU has spent N milliseconds in softirqs, by /proc/stat, and
// returns how many it has.
static long run_command(const char *command, long n) {
    static int receiving = -1;
    if (IS(command, "steer")) {
        steer(receiving = n);
        return 0;
    }
    int is_own = receiving < 0, cpu = is_own ? sched_getcpu() : receiving;
    if (is_own) pin(cpu);
    long before = cpu_ticks(cpu, 6);
    int64_t deadline = now() + 60000000000;
    while ((cpu_ticks(cpu, 6) - before) * 10 < n) {
        if (now() > deadline) unavailable("the kernel does not count the time of softirqs");
        flood(20, is_own ? 1 : 400000);
    }
    return (cpu_ticks(cpu, 6) - before) * 10;
}

int main(void) {
    if (unshare(CLONE_NEWNET)) unavailable("network namespaces are refused");
    int sink = MUST(socket(AF_INET, SOCK_DGRAM, 0)), segment = 100;
    struct ifreq device = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    MUST(ioctl(sink, SIOCSIFFLAGS, &device));
    struct sockaddr_in address = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}};
    MUST(bind(sink, (void *)&address, sizeof address));
    sender = MUST(socket(AF_INET, SOCK_DGRAM, 0));
    MUST(setsockopt(sender, SOL_UDP, UDP_SEGMENT, &segment, sizeof segment));
    MUST(connect(sender, (void *)&address, sizeof address));
    serve(run_command);
}
