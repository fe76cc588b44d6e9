// A threaded HTTP server. /audit takes two locks in the opposite order to /item.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t outbox = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_mail = PTHREAD_COND_INITIALIZER;
static volatile unsigned long balance;
static int listener;

static void add_up(int entries) {
    for (int entry = 0; entry < entries; entry++) balance += entry;
}

__attribute__((noinline)) void transfer(void) {
    pthread_mutex_lock(&accounts);
    pthread_mutex_lock(&ledger);
    add_up(50000);
    pthread_mutex_unlock(&ledger);
    pthread_mutex_unlock(&accounts);
}

__attribute__((noinline)) void audit(void) {
    pthread_mutex_lock(&ledger);
    while (pthread_mutex_trylock(&accounts) == 0) {
        pthread_mutex_unlock(&accounts);
        usleep(1000);
    }
    pthread_mutex_lock(&accounts);
    pthread_mutex_unlock(&accounts);
    pthread_mutex_unlock(&ledger);
}

static void *worker(void *unused) {
    for (;;) {
        char request[1024] = "";
        int client = accept(listener, NULL, NULL);
        if (read(client, request, sizeof request - 1) > 0) {
            if (strstr(request, "/audit")) audit();
            else transfer();
            dprintf(client, "HTTP/1.0 200 OK\r\n\r\n");
        }
        close(client);
    }
    return unused;
}

static void *mailer(void *unused) {
    pthread_mutex_lock(&outbox);
    for (;;) pthread_cond_wait(&has_mail, &outbox);
    return unused;
}

static void *janitor(void *unused) {
    for (;;) sleep(1);
    return unused;
}

static void *metrics(void *unused) {
    for (;; usleep(20000)) add_up(1000000);
    return unused;
}

static void start(int count, void *(*routine)(void *), const char *name) {
    for (pthread_t thread; count--; pthread_setname_np(thread, name)) pthread_create(&thread, NULL, routine, NULL);
}

int main(void) {
    struct sockaddr_in address = {AF_INET, htons(8000), {htonl(INADDR_LOOPBACK)}};
    listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 64)) return perror("port 8000"), 1;
    start(4, worker, "worker");
    start(8, mailer, "mailer");
    start(1, janitor, "janitor");
    start(1, metrics, "metrics");
    pause();
}
