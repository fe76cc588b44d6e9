// waiter naps|deadlock [MORE]: threads that wait in functions with known names.
#pragma GCC optimize("omit-frame-pointer", "no-optimize-sibling-calls")
#include "workload.h"

#define KEPT __attribute__((noinline, noclone))

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;

KEPT static void long_nap(void) { usleep(3000); }
KEPT static void other_nap(void) { usleep(3001); }
KEPT static void take_second_lock(long first) { pthread_mutex_lock(&locks[!first]); }

KEPT static void descend(int depth) {
    volatile int frame[8] = {depth};
    if (depth > 0) descend(frame[0] - 1);
    else long_nap();
}

KEPT static void *contend(void *first) {
    pthread_mutex_lock(&locks[(long)first]);
    pthread_barrier_wait(&both_hold_one);
    take_second_lock((long)first);
    return NULL;
}

static void *queue_up(void *unused) {
    take_second_lock(0);
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1 && IS(argv[1], "deadlock")) {
        pthread_t threads[2];
        pthread_barrier_init(&both_hold_one, NULL, 2);
        for (long n = 0; n < 2; n++) pthread_create(&threads[n], NULL, contend, (void *)n);
        for (int more = argc > 2 ? atoi(argv[2]) : 0; more > 0; more--) {
            while (pthread_mutex_trylock(&locks[1]) == 0) pthread_mutex_unlock(&locks[1]), usleep(100);
            start(queue_up, 0);
        }
        SAY("pid=%d", getpid());
        pthread_join(threads[0], NULL);
        return 1;
    }
    for (int n = 0; n < 40; n++) {
        descend(200);
        other_nap();
    }
    return 0;
}
