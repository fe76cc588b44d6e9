// changer exec|leaderless: a second thread that waits for the test, and then either calls exec, or
// becomes nobody and naps. In the second case the first thread exits at once.
#include "workload.h"

static void *then_exec(void *unused) {
    await_test();
    MUST(execlp("true", "true", NULL));
    return unused;
}

static void *then_become_nobody(void *unused) {
    await_test();
    MUST(syscall(SYS_setuid, 65534));
    usleep(5000);
    return unused;
}

int main(int argc, char **argv) {
    int execs = argc > 1 && IS(argv[1], "exec");
    pthread_t thread;
    pthread_create(&thread, NULL, execs ? then_exec : then_become_nobody, NULL);
    SAY("pid=%d", getpid());
    if (execs) pthread_join(thread, NULL);
    syscall(SYS_exit, 0);
}
