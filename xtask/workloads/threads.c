// threads COUNT: on a byte of input, starts COUNT sleeping threads and answers with a byte.
// Exits at the end of its input.
#include <errno.h>
#include <pthread.h>

#include "common.h"

static pthread_barrier_t all_started;

static void *idle(void *unused) {
    pthread_barrier_wait(&all_started);
    pause();
    return unused;
}

int main(int argc, char **argv) {
    long count = only_argument(argc, argv);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 << 10);
    pthread_barrier_init(&all_started, NULL, count + 1);

    char byte;
    if (read(STDIN_FILENO, &byte, 1) != 1) return 1;
    for (long started = 0; started < count; started++) {
        pthread_t thread;
        errno = pthread_create(&thread, &attributes, idle, NULL);
        check(errno == 0, "pthread_create");
    }
    pthread_barrier_wait(&all_started);
    check(write(STDOUT_FILENO, &byte, 1) == 1, "write");
    while (read(STDIN_FILENO, &byte, 1) == 1) continue;
}
