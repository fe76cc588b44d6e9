// blocker objects|storage|identities|cycle KIND: named threads that wait on known things.
#pragma GCC optimize("no-optimize-sibling-calls")
#include "workload.h"

#include <arpa/inet.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/un.h>

#define KEPT __attribute__((noinline, noclone))
#define THREAD(name, body) \
    KEPT static void *name(void *unused) { prctl(PR_SET_NAME, #name); body; return unused; }

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER, accounts = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t jobs = PTHREAD_MUTEX_INITIALIZER, *on_heap;
static pthread_rwlock_t catalog = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both_hold_one;
static int plain[2], replaced[2], tcp[2], local[2], faults;
static char byte, *absent;

static int create(const char *path) { return MUST(open(path, O_RDWR | O_CREAT, 0600)); }
static void pass(pthread_mutex_t *lock) { pthread_mutex_lock(lock), pthread_mutex_unlock(lock); }
static void lock_all(int fd, int command) { MUST(fcntl(fd, command, &(struct flock){.l_type = F_WRLCK})); }

static pid_t child(void *(*body)(void *)) {
    pid_t pid = MUST(fork());
    if (pid == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), body(NULL), _exit(0);
    return pid;
}

static void connect_to_self(int ends[2], void *address, socklen_t size) {
    int family = *(sa_family_t *)address, listener = MUST(socket(family, SOCK_STREAM, 0));
    MUST(bind(listener, address, size)), MUST(listen(listener, 1));
    MUST(getsockname(listener, address, &size));
    MUST(connect(ends[0] = MUST(socket(family, SOCK_STREAM, 0)), address, size));
    ends[1] = MUST(accept(listener, NULL, NULL));
}

THREAD(on_pipe, MUST(read(plain[0], &byte, 1)))
THREAD(on_replaced, MUST(read(replaced[0], &byte, 1)))
THREAD(on_tcp, MUST(recv(tcp[0], &byte, 1, MSG_PEEK)))
THREAD(on_poll, MUST(poll(&(struct pollfd){tcp[0], POLLIN}, 1, -1)))
THREAD(on_unix, MUST(read(local[0], &byte, 1)))
THREAD(on_static, pass(&ledger))
THREAD(on_malloc, pass(on_heap))
THREAD(on_rwlock, pthread_rwlock_rdlock(&catalog))
THREAD(on_work, pthread_mutex_lock(&jobs); pthread_cond_wait(&has_work, &jobs))
THREAD(on_flock, MUST(flock(create("flock"), LOCK_EX)))
THREAD(on_posix, lock_all(create("posix"), F_SETLKW))
THREAD(on_ofd, lock_all(create("ofd"), F_OFD_SETLKW))
// A write has its file's lock while it waits for the page that it copies from.
THREAD(in_write, MUST(write(create("log"), absent, 1)))
THREAD(on_inode, MUST(write(create("log"), "x", 1)))
THREAD(locker, MUST(flock(create("flock"), LOCK_EX)); lock_all(create("posix"), F_SETLK);
       lock_all(create("ofd"), F_OFD_SETLK); raise(SIGSTOP))

KEPT static void let_go(pid_t holder) {
    int ends[] = {plain[1], replaced[1], tcp[1], local[1]};
    for (int n = 0; n < 4; n++) MUST(write(ends[n], "x", 1));
    pthread_mutex_unlock(&ledger), pthread_mutex_unlock(on_heap), pthread_rwlock_unlock(&catalog);
    pthread_cond_signal(&has_work);
    kill(holder, SIGCONT), close(faults);
}

static void objects(void) {
    pid_t holder = child(locker);
    MUST(waitpid(holder, NULL, WUNTRACED));
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    connect_to_self(tcp, &address, sizeof address);
    connect_to_self(local, &(struct sockaddr_un){AF_UNIX, "server.sock"}, sizeof(struct sockaddr_un));
    MUST(pipe(plain)), MUST(pipe(replaced));
    pthread_mutex_lock(&ledger), pthread_mutex_lock(on_heap = calloc(1, sizeof *on_heap));
    pthread_rwlock_wrlock(&catalog);

    long page = sysconf(_SC_PAGESIZE);
    absent = mmap(NULL, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if ((faults = syscall(SYS_userfaultfd, 0)) < 0) unavailable("the kernel has no userfaultfd");
    MUST(ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API}));
    MUST(ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){{(long)absent, page}, UFFDIO_REGISTER_MODE_MISSING}));
    pthread_t threads[16] = {start(in_write, 0)};
    MUST(read(faults, &(struct uffd_msg){}, sizeof(struct uffd_msg)));

    void *(*bodies[])(void *) = {on_pipe, on_replaced, on_tcp, on_poll, on_unix, on_static, on_malloc,
                                 on_rwlock, on_work, on_flock, on_posix, on_ofd, on_inode};
    int count = sizeof bodies / sizeof *bodies;
    for (int n = 0; n < count; n++) threads[n + 1] = start(bodies[n], 0);
    SAY("holder=%d port=%d pipe=%d heap=%ld", holder, ntohs(address.sin_port), plain[0], (long)on_heap);
    await_test();
    MUST(dup(replaced[0])), MUST(dup2(create("innocent"), replaced[0]));
    SAY("replaced=1");
    await_test();
    let_go(holder);
    for (int n = 0; n <= count; n++) pthread_join(threads[n], NULL);
}

static void storage(void) {
    static char block[1 << 16];
    int synced = create("synced"), mapped = create("mapped");
    MUST(write(mapped, block, sizeof block)), MUST(fsync(mapped));
    for (int n = 0; n < 10; n++) {
        MUST(write(synced, block, sizeof block)), MUST(fdatasync(synced));
        posix_fadvise(mapped, 0, 0, POSIX_FADV_DONTNEED);
        volatile char *memory = mmap(NULL, sizeof block, PROT_READ, MAP_SHARED, mapped, 0);
        byte = memory[5000];
        munmap((void *)memory, sizeof block);
    }
    SAY("major=%ld", thread_usage().ru_majflt);
}

static pthread_mutex_t *map_lock(void) {
    char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, create("shared"), 0);
    return (pthread_mutex_t *)(memory + 64);
}

THREAD(sharer, pass(map_lock()))
THREAD(other_sharer, map_lock(); pass(map_lock()))
THREAD(stranger, pthread_mutex_lock(&ledger); pthread_join(start(on_static, 0), NULL))

static void identities(void) {
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared), pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    MUST(ftruncate(create("shared"), 4096));
    pthread_mutex_t *lock = map_lock();
    pthread_mutex_init(lock, &shared), pthread_mutex_lock(lock);
    pid_t pids[] = {child(sharer), child(other_sharer), child(stranger), child(stranger)};
    SAY("a=%d b=%d c=%d d=%d", pids[0], pids[1], pids[2], pids[3]);
    await_test();
}

static void meet(void) { pthread_barrier_wait(&both_hold_one); }
THREAD(audit, pthread_mutex_lock(&ledger); meet(); pthread_mutex_lock(&accounts))
THREAD(transfer, pthread_mutex_lock(&accounts); meet(); pthread_mutex_lock(&ledger))
THREAD(patient, pthread_mutex_lock(&accounts); meet();
       pthread_mutex_timedlock(&ledger, &(struct timespec){time(NULL) + 3600}))
THREAD(reader, pthread_mutex_lock(&accounts); meet(); pthread_rwlock_rdlock(&catalog))
THREAD(writer, pthread_rwlock_wrlock(&catalog); meet(); pthread_mutex_lock(&accounts))
THREAD(second_file, MUST(flock(create("b"), LOCK_EX)); raise(SIGSTOP); lock_all(create("a"), F_OFD_SETLKW))

static void cycle(const char *kind) {
    pthread_barrier_init(&both_hold_one, NULL, 2);
    if (IS(kind, "files")) {
        pid_t other = child(second_file);
        MUST(waitpid(other, NULL, WUNTRACED));
        lock_all(create("a"), F_OFD_SETLK), kill(other, SIGCONT);
        SAY("other=%d", other);
        MUST(flock(create("b"), LOCK_EX));
    }
    start(on_work, 0);
    start(IS(kind, "rwlock") ? writer : audit, 0);
    pthread_t last = start(IS(kind, "rwlock") ? reader : IS(kind, "timed") ? patient : transfer, 0);
    SAY("other=0");
    pthread_join(last, NULL);
}

int main(int argc, char **argv) {
    if (IS(argv[1], "objects")) objects();
    else if (IS(argv[1], "storage")) storage();
    else if (IS(argv[1], "identities")) identities();
    else if (argc > 2) cycle(argv[2]);
}
