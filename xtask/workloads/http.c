// http serve: answers HTTP requests on loopback, and prints its port.
// http PORT SERVER_PID REQUESTS RATE: sends that many, as fast as it can if RATE is 0, and prints as JSON
// what they took, and the CPU time that it, the server and its own parent used meanwhile.
// Both run on one CPU, so that all that is added to either shows in a request's time.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <glob.h>

#include "common.h"

static const char ANSWER[] =
    "HTTP/1.1 200 OK\r\nServer: shop\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n"
    "Content-Type: application/json\r\nContent-Length: 50\r\n\r\n"
    "{\"id\": 12345, \"name\": \"a teapot\", \"stock\": 100000}";
static char buffer[4096];
static int connection;
static long sent, began, rate;

static void serve(struct sockaddr_in address) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof address;
    check(bind(listener, &address, length) == 0 && listen(listener, 9) == 0, "listening");
    check(getsockname(listener, &address, &length) == 0, "getsockname");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    for (; (connection = accept(listener, NULL, NULL)) >= 0; close(connection))
        while (read(connection, buffer, sizeof buffer) > 0)
            check(write(connection, ANSWER, sizeof ANSWER - 1) > 0, "answering");
}

// Every request has a path of its own, as those of a real service do.
static void request(void) {
    if (rate) {
        long due = began + sent * 1000000000 / rate;
        struct timespec time = {due / 1000000000, due % 1000000000};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
    }
    int length = sprintf(buffer, "GET /items/%ld?full=1 HTTP/1.1\r\nHost: shop\r\nUser-Agent: bench/1.0\r\n"
                                 "Accept: */*\r\nAccept-Encoding: gzip\r\n\r\n", sent++);
    check(write(connection, buffer, length) > 0 && read(connection, buffer, sizeof buffer) > 0, "request");
}

static long cpu_of(long pid) {
    glob_t threads;
    sprintf(buffer, "/proc/%ld/task/*/schedstat", pid);
    check(glob(buffer, 0, NULL, &threads) == 0, "listing threads");
    long sum = 0, time;
    for (size_t index = 0; index < threads.gl_pathc; index++) {
        FILE *file = fopen(threads.gl_pathv[index], "r");
        if (file && fscanf(file, "%ld", &time) == 1) sum += time;
        if (file) fclose(file);
    }
    globfree(&threads);
    return sum;
}

int main(int argc, char **argv) {
    pin_to_one_cpu();
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (argc == 2) serve(address);
    if (argc != 5) return 2;
    address.sin_port = htons(atoi(argv[1]));
    connection = socket(AF_INET, SOCK_STREAM, 0);
    check(connect(connection, &address, sizeof address) == 0, "connect");
    // The recorder reads the programs' symbols meanwhile.
    for (began = now(CLOCK_MONOTONIC), rate = 2000; sent < 1000;) request();

    long server = atol(argv[2]), served = cpu_of(server), own = cpu_of(getpid()), recorder = cpu_of(getppid());
    began = now(CLOCK_MONOTONIC), sent = 0, rate = atol(argv[4]);
    time_steps(atol(argv[3]), request);
    served = cpu_of(server) - served;
    printf("{\"server\": %ld, \"programs\": %ld, \"recorder\": %ld}\n", served, served + cpu_of(getpid()) - own,
           cpu_of(getppid()) - recorder);
}
