/* One pool of threads, started on first need. They sleep between calls and never spin. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

/* The elementwise steps that repay waking a thread. */
#define STEPS_PER_THREAD 100000.0
/* Several shares a thread, so that one which wakes late holds nobody up. */
#define SHARES_PER_THREAD 8
#define CACHE_LINE 64

typedef struct {
    Task *task;
    const void *job;
    Index items, share;
    size_t scratch_bytes;
    _Atomic Index next;
} Work;

static struct Pool {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    Work *work; /* NULL while the pool is free */
    int started, vacancies, busy;
} pool;

static void take_shares(Work *work) {
    void *scratch;
    if (posix_memalign(&scratch, CACHE_LINE, work->scratch_bytes)) return;
    if (scratch) memset(scratch, 0, work->scratch_bytes);
    for (Index begin; (begin = atomic_fetch_add(&work->next, work->share)) < work->items;)
        work->task(work->job, begin, least(begin + work->share, work->items), scratch);
    free(scratch);
}

static void *serve(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (!pool.vacancies) pthread_cond_wait(&pool.posted, &pool.lock);
        pool.vacancies--;
        pool.busy++;
        pthread_mutex_unlock(&pool.lock);
        take_shares(pool.work);
        pthread_mutex_lock(&pool.lock);
        if (!--pool.busy) pthread_cond_signal(&pool.finished);
    }
    return unused;
}

/* False where another caller has the pool. */
static bool post(Work *work, int helpers) {
    pthread_mutex_lock(&pool.lock);
    bool is_free = !pool.work;
    if (is_free) {
        for (pthread_t id; pool.started < helpers && !pthread_create(&id, NULL, serve, NULL); pool.started++)
            pthread_detach(id);
        pool.work = work;
        pool.vacancies = helpers;
    }
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; is_free && i < helpers; i++) pthread_cond_signal(&pool.posted);
    return is_free;
}

static void withdraw(void) {
    pthread_mutex_lock(&pool.lock);
    pool.vacancies = 0;
    while (pool.busy) pthread_cond_wait(&pool.finished, &pool.lock);
    pool.work = NULL;
    pthread_mutex_unlock(&pool.lock);
}

Error parallel(Task *task, const void *job, Index items, double cost, size_t scratch_bytes, int threads) {
    if (!items) return NULL;
    double worthwhile = items * cost / STEPS_PER_THREAD;
    threads = least(items, worthwhile < threads ? most(worthwhile, 1) : threads);
    Index share = threads > 1 ? blocks(items, (Index)threads * SHARES_PER_THREAD) : items;
    Work work = {task, job, items, share, scratch_bytes, 0};
    bool posted = threads > 1 && post(&work, threads - 1);
    take_shares(&work);
    if (posted) withdraw();
    return work.next < items ? OUT_OF_MEMORY : NULL;
}

static void reset(void) {
    pool = (struct Pool){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .posted = PTHREAD_COND_INITIALIZER,
        .finished = PTHREAD_COND_INITIALIZER,
    };
}

/* A forked child has none of its parent's threads. */
__attribute__((constructor)) static void set_up(void) {
    reset();
    pthread_atfork(NULL, NULL, reset);
}
