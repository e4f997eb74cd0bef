/* The session's threads. The runtime does not say how many they are, and the machine's cores are no
 * guide to that, so each node counts those that come for its tasks. */
#include "integrations/onnxruntime/plugin.h"

enum { FIRST_GUESS = 64 };

typedef struct call {
    nbf_task_fn *task;
    void *job;
    uint64_t serial;
    atomic_int came;
} call;

static void count_and_run(void *opaque, size_t index) {
    static _Thread_local uint64_t last_serial;
    call *c = opaque;
    if (last_serial != c->serial) atomic_fetch_add_explicit(&c->came, 1, memory_order_relaxed);
    last_serial = c->serial;
    c->task(c->job, index);
}

static void raise_to(atomic_int *most, int value) {
    int old = *most;
    while (old < value && !atomic_compare_exchange_weak(most, &old, value)) continue;
}

void parallel_for(void *opaque, nbf_task_fn *task, void *job, size_t count) {
    static _Atomic uint64_t calls;
    pool *p = opaque;
    if (p->status) return;
    call c = {.task = task, .job = job, .serial = ++calls};
    p->status = p->node->api->KernelContext_ParallelFor(p->context, count_and_run, count, 0, &c);
    raise_to(&p->node->threads.most_came, c.came);
    raise_to(&p->node->threads.most_called, (int)count);
}

/* Work cut for twice the threads runs as fast, and lets more of them show up. That few came is
 * evidence only if many were called. */
int threads_to_call(const census *threads) {
    const int called = threads->most_called, ample = 2 * threads->most_came;
    return called > ample || ample > FIRST_GUESS ? ample : FIRST_GUESS;
}
