// Waits that do not end neatly. Each line of input is a command and a number of milliseconds.
#include "workload.h"

#define NAMED __attribute__((noipa))

static pthread_mutex_t row = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t taken;
static pthread_t first;
static atomic_int answered;
static int requests[2], answers[2];
static pid_t cache;

static void *hold(void *millis) {
    prctl(PR_SET_NAME, "holder");
    pthread_mutex_lock(&row);
    pthread_barrier_wait(&taken);
    usleep((long)millis * 1000);
    pthread_mutex_unlock(&row);
    return NULL;
}

static void *pester(void *unused) {
    prctl(PR_SET_NAME, "pest");
    while (usleep(30000), !answered) pthread_kill(first, SIGUSR1);
    return unused;
}

NAMED static void lock_row(void) { pthread_mutex_lock(&row); }

NAMED static void lock_row_with_timeouts(void) {
    struct timespec limit;
    // A try that timed out just as the lock was released would leave no wakeup to follow.
    for (int try = 0; try < 9; try++) {
        clock_gettime(CLOCK_REALTIME, &limit);
        limit.tv_sec += (limit.tv_nsec += 50000000) / 1000000000;
        limit.tv_nsec %= 1000000000;
        if (!pthread_mutex_timedlock(&row, &limit)) return;
    }
    limit.tv_sec += 60;
    pthread_mutex_timedlock(&row, &limit);
}

NAMED static long handle(void (*lock)(void)) {
    lock();
    return pthread_mutex_unlock(&row) + 1;
}

static void *get_stuck(void *unused) {
    prctl(PR_SET_NAME, "stuck");
    handle(lock_row);
    return unused;
}

NAMED static void look_up(void) {
    char byte = 0;
    MUST(write(requests[1], &byte, 1));
    MUST(read(answers[0], &byte, 1));
}

static void *resume_cache(void *millis) {
    usleep((long)millis * 1000);
    kill(cache, SIGCONT);
    return NULL;
}

static void ignore(int signal) { (void)signal; }

static long run_command(const char *command, long n) {
    if (IS(command, "timeouts") || IS(command, "signals")) {
        pthread_t holder = start(hold, n);
        pthread_barrier_wait(&taken);
        answered = IS(command, "timeouts");
        pthread_t pest = start(pester, 0);
        handle(answered ? lock_row_with_timeouts : lock_row);
        answered = 1;
        return pthread_join(holder, NULL) | pthread_join(pest, NULL);
    }
    if (IS(command, "quick")) return handle(lock_row);
    if (IS(command, "stick")) {
        pthread_mutex_lock(&row);
        start(get_stuck, 0);
        return usleep(n * 1000);
    }
    if (IS(command, "pause")) {
        kill(cache, SIGSTOP);
        MUST(waitpid(cache, NULL, WUNTRACED));
        start(resume_cache, n);
    }
    // The result is the time of day at which the last answer came, as a log would have it.
    for (int i = 0; i < (IS(command, "pause") ? 1 : n / 5); i++) usleep(5000), look_up();
    return nanos(CLOCK_REALTIME);
}

int main(void) {
    first = pthread_self();
    pthread_barrier_init(&taken, NULL, 2);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL);
    MUST(pipe(requests) | pipe(answers));
    if ((cache = MUST(fork())) == 0) {
        prctl(PR_SET_NAME, "cache");
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (char byte; read(requests[0], &byte, 1) == 1;) MUST(write(answers[1], &byte, 1));
        return 0;
    }
    serve(run_command);
}
