// compete THREADS MILLIS: threads that each burn that much time on one CPU, then sleep for good.
#include "workload.h"

static pthread_barrier_t barrier;

static void *compete(void *millis) {
    pthread_barrier_wait(&barrier);
    burn((long)millis);
    pthread_barrier_wait(&barrier);
    for (;;) pause();
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int threads = atoi(argv[1]);
    pin(allowed_cpu(0));
    pthread_barrier_init(&barrier, NULL, threads + 1);
    while (threads--) start(compete, atol(argv[2]));
    SAY("pid=%d", getpid());
    await_test();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    SAY("done=1");
    await_test();
}
