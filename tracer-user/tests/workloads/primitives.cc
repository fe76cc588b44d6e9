// One thread waits for ever on each primitive of C and C++, in a function that is named for it.
#include <condition_variable>
#include <cstdio>
#include <map>
#include <mutex>
#include <pthread.h>
#include <semaphore.h>
#include <string>
#include <thread>
#include <unistd.h>

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER, own = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t written = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t for_two;
static sem_t empty;
static std::mutex guarded;

void on_mutex() { pthread_mutex_lock(&held); }
void on_rwlock() { pthread_rwlock_rdlock(&written); }
void on_barrier() { pthread_barrier_wait(&for_two); }
void on_semaphore() { sem_wait(&empty); }
void on_join() { std::thread(pause).join(); }

void on_condition() {
    pthread_mutex_lock(&own);
    for (;;) pthread_cond_wait(&never, &own);
}

template <typename Table> void on_std_mutex(Table) { std::lock_guard<std::mutex> guard(guarded); }

void on_std_condition() {
    std::mutex mutex;
    std::unique_lock<std::mutex> lock(mutex);
    std::condition_variable().wait(lock, [] { return false; });
}

int main() {
    pthread_mutex_lock(&held);
    pthread_rwlock_wrlock(&written);
    pthread_barrier_init(&for_two, nullptr, 2);
    sem_init(&empty, 0, 0);
    guarded.lock();
    for (auto body : {on_mutex, on_rwlock, on_barrier, on_semaphore, on_join, on_condition, on_std_condition})
        std::thread(body).detach();
    using Table = std::map<std::string, std::string>;
    std::thread(on_std_mutex<Table>, Table()).detach();
    printf("pid=%d\n", getpid());
    fflush(stdout);
    pause();
}
