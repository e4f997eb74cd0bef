#include "runtime/pools/census.h"

enum { FIRST_GUESS = 64 };

typedef struct call {
    nbf_task_fn *task;
    void *job;
    uint64_t serial;
    atomic_int came;
    atomic_size_t next;
} call;

static void count_and_run(void *opaque, size_t index) {
    static _Thread_local uint64_t last_serial;
    call *c = opaque;
    (void)index;
    if (last_serial != c->serial) atomic_fetch_add_explicit(&c->came, 1, memory_order_relaxed);
    last_serial = c->serial;
    c->task(c->job, atomic_fetch_add_explicit(&c->next, 1, memory_order_relaxed));
}

static void raise_to(atomic_int *most, int value) {
    int old = *most;
    while (old < value && !atomic_compare_exchange_weak(most, &old, value)) continue;
}

void nbf_census_run(nbf_census *census, nbf_parallel_for_fn *parallel_for, void *pool,
                    nbf_task_fn *task, void *job, size_t count) {
    static _Atomic uint64_t calls;
    call c = {.task = task, .job = job, .serial = ++calls};
    parallel_for(pool, count_and_run, &c, count);
    raise_to(&census->most_came, c.came);
    raise_to(&census->most_called, (int)count);
}

/* Work cut for twice the threads runs as fast, and lets more of them show up. That few came is
 * evidence only if many were called. */
int nbf_threads_to_call(const nbf_census *census) {
    const int called = census->most_called, ample = 2 * census->most_came;
    return called > ample || ample > FIRST_GUESS ? ample : FIRST_GUESS;
}
