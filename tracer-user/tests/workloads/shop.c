// shop IDLERS: a server with a pool of idle workers. For each line of input it handles 200 requests,
// five of which wait for a lock that its `checkpoint` thread holds for 60 ms of CPU time.
#include "workload.h"
#include <semaphore.h>

static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;
static sem_t never, ready, begin, locked;
static atomic_int waiting;

__attribute__((noipa)) void parse_request(void) { burn(1); }

__attribute__((noipa)) void render_page(void) { burn(2); }

__attribute__((noipa)) void write_checkpoint(void) { burn(60); }

__attribute__((noipa)) long hash(long key) { return key * 31; }

__attribute__((noipa)) long look_up(long key) {
    waiting = 1;
    pthread_mutex_lock(&table);
    waiting = 0;
    pthread_mutex_unlock(&table);
    return hash(key) + 1;
}

__attribute__((noipa)) long handle_request(long key) {
    parse_request();
    long found = look_up(key);
    render_page();
    return found;
}

static void *idle(void *unused) {
    prctl(PR_SET_NAME, "idle-worker");
    sem_post(&ready);
    sem_wait(&never);
    return unused;
}

static void *checkpoint(void *unused) {
    prctl(PR_SET_NAME, "checkpoint");
    while (sem_wait(&begin) == 0) {
        pthread_mutex_lock(&table);
        sem_post(&locked);
        while (!waiting) sched_yield();
        write_checkpoint();
        pthread_mutex_unlock(&table);
    }
    return unused;
}

int main(int count, char **words) {
    sem_t *all[] = {&never, &ready, &begin, &locked};
    for (int i = 0; i < 4; i++) MUST(sem_init(all[i], 0, 0));
    start(checkpoint, 0);
    for (long i = count > 1 ? atol(words[1]) : 0; i > 0; i--) {
        start(idle, 0);
        sem_wait(&ready);
    }
    for (SAY("pid=%d", getpid());; SAY("requests=200")) {
        await_test();
        for (long key = 1; key <= 200; key++) {
            if (key % 40 == 20) {
                sem_post(&begin);
                sem_wait(&locked);
            }
            handle_request(key);
        }
    }
}
