// migrate THREADS HOPS: threads that each visit every CPU in turn.
#include "workload.h"

static long cpus, hops;

static void *hop(void *first) {
    for (long i = 0; i < hops; i++) {
        pin(((long)first + i) % cpus);
        usleep(100);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int count = atoi(argv[1]);
    pthread_t threads[count];
    hops = atol(argv[2]);
    cpus = sysconf(_SC_NPROCESSORS_ONLN);
    for (int i = 0; i < count; i++) threads[i] = start(hop, i);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
