/* Threads for matmuls, in place of OpenMP: PyTorch and others bring runtimes of their own, and two
 * in one process fight over the cores or abort it.
 *
 * The caller works too, and takes the tasks that nobody has come for, so a helper that is asleep or
 * has no core holds nothing up. One job has the pool at a time; another runs on its own thread.
 *
 * A thread that waits spins, then sleeps. To yield would forfeit a time slice on a busy core. */
#include "python/native/native.h"

#include "base/process.h"

#include <stdatomic.h>

enum {
    MOST_HELPERS = 255,
    PATIENCE = 50000 /* nanoseconds that a thread stays awake, to span the gap between layers */
};

typedef struct sleeper {
    PyThread_type_lock alarm; /* held, but for the moment in which it rings */
    atomic_bool asleep;
} sleeper;

static struct {
    atomic_bool taken;
    nbf_task_fn *task;
    void *job;
    atomic_size_t unclaimed, unfinished;
    atomic_size_t size;
    sleeper caller, helpers[MOST_HELPERS];
} pool;

static void wake(sleeper *s) {
    if (atomic_exchange(&s->asleep, false)) PyThread_release_lock(s->alarm);
}

static bool has_tasks(void) { return pool.unclaimed; }

static bool is_done(void) { return !pool.unfinished; }

/* It may return early. Whoever clears `asleep` decides: another thread that does will ring. */
static void wait_for(bool (*ready)(void), sleeper *self) {
    for (const int64_t start = nbf_nanoseconds(); nbf_nanoseconds() - start < PATIENCE;)
        if (ready()) return;
    self->asleep = true;
    if (!ready() || !atomic_exchange(&self->asleep, false))
        PyThread_acquire_lock(self->alarm, WAIT_LOCK);
}

static bool run_a_task(void) {
    size_t left = pool.unclaimed;
    while (left && !atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) continue;
    if (!left) return false;
    pool.task(pool.job, left - 1);
    if (--pool.unfinished == 0) wake(&pool.caller);
    return true;
}

static void help(void *self) {
    for (;;)
        if (!run_a_task()) wait_for(has_tasks, self);
}

static bool set_alarm(sleeper *s) {
    s->asleep = false;
    s->alarm = PyThread_allocate_lock();
    return s->alarm && PyThread_acquire_lock(s->alarm, WAIT_LOCK);
}

/* A helper without a core of its own would only spin in the way of the others. */
static bool add_helper(void) {
    if (pool.size == MOST_HELPERS || pool.size + 1 >= (size_t)nbf_affinity_cores()) return false;
    sleeper *next = &pool.helpers[pool.size];
    if ((!pool.caller.alarm && !set_alarm(&pool.caller)) || !set_alarm(next)) return false;
    if (PyThread_start_new_thread(help, next) == (unsigned long)-1) {
        PyThread_free_lock(next->alarm);
        return false;
    }
    pool.size++;
    return true;
}

int grow_pool(int threads) {
    while (pool.size + 1 < (size_t)threads)
        if (!add_helper()) return (int)pool.size + 1;
    return threads;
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
    for (size_t i = 0; i + 1 < count && i < pool.size; i++) wake(&pool.helpers[i]);
    while (pool.unfinished)
        if (!run_a_task()) wait_for(is_done, &pool.caller);
    pool.taken = false;
}

void forget_pool(void) {
    pool.caller.alarm = NULL;
    pool.size = pool.unclaimed = pool.unfinished = 0;
    pool.taken = false;
}
