/* Threads for matmuls, in place of OpenMP: PyTorch and others bring runtimes of their own, and two
 * in one process fight over the cores or abort it.
 *
 * The caller works too, and takes the tasks that nobody has come for, so a helper that is asleep or
 * has no core holds nothing up. One job has the pool at a time; another runs on its own thread. */
#include "python/native/native.h"

#include "base/process.h"

#include <stdatomic.h>

enum {
    MOST_HELPERS = 255,
    PATIENCE = 200000 /* nanoseconds that a helper stays awake, to span the gap between layers */
};

typedef struct helper {
    PyThread_type_lock alarm; /* held, but for the moment in which it rings */
    atomic_bool asleep;
} helper;

static struct {
    atomic_bool taken;
    nbf_task_fn *task;
    void *job;
    atomic_size_t unclaimed, unfinished;
    atomic_size_t size;
    helper helpers[MOST_HELPERS];
} pool;

static bool run_a_task(void) {
    size_t left = pool.unclaimed;
    while (left && !atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) continue;
    if (!left) return false;
    pool.task(pool.job, left - 1);
    pool.unfinished--;
    return true;
}

/* Whoever clears `asleep` decides: a caller that does will ring. */
static void doze(helper *self) {
    self->asleep = true;
    if (!pool.unclaimed || !atomic_exchange(&self->asleep, false))
        PyThread_acquire_lock(self->alarm, WAIT_LOCK);
}

static void help(void *self) {
    for (;; doze(self))
        for (int64_t busy_at = nbf_nanoseconds(); nbf_nanoseconds() - busy_at < PATIENCE;) {
            if (run_a_task())
                busy_at = nbf_nanoseconds();
            else
                nbf_yield();
        }
}

/* If the system has no thread to give, the others do its work. */
void grow_pool(int threads) {
    while (pool.size + 1 < (size_t)threads && pool.size < MOST_HELPERS) {
        helper *next = &pool.helpers[pool.size];
        next->asleep = false;
        next->alarm = PyThread_allocate_lock();
        if (!next->alarm) return;
        PyThread_acquire_lock(next->alarm, WAIT_LOCK);
        if (PyThread_start_new_thread(help, next) == (unsigned long)-1) {
            PyThread_free_lock(next->alarm);
            return;
        }
        pool.size++;
    }
}

void run_on_pool(void *unused, nbf_task_fn *task, void *job, size_t count) {
    (void)unused;
    if (atomic_exchange(&pool.taken, true)) {
        for (size_t i = 0; i < count; i++) task(job, i);
        return;
    }
    pool.task = task;
    pool.job = job;
    pool.unfinished = count;
    pool.unclaimed = count;
    for (size_t i = 0; i + 1 < count && i < pool.size; i++)
        if (atomic_exchange(&pool.helpers[i].asleep, false))
            PyThread_release_lock(pool.helpers[i].alarm);
    while (pool.unfinished)
        if (!run_a_task()) nbf_yield();
    pool.taken = false;
}

void forget_pool(void) {
    pool.size = pool.unclaimed = pool.unfinished = 0;
    pool.taken = false;
}
