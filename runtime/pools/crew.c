#include "runtime/pools/crew.h"

/* `task` and `job` cannot change while a task that has been claimed is unfinished. */
static bool run_a_task(nbf_crew *c) {
    size_t left = atomic_load_explicit(&c->unclaimed, memory_order_relaxed);
    while (left && !atomic_compare_exchange_weak(&c->unclaimed, &left, left - 1)) continue;
    if (!left) return false;
    c->task(c->job, left - 1);
    if (--c->unfinished == 0) nbf_wake(&c->leader, 1);
    return true;
}

static bool is_done(const void *crew) { return !((const nbf_crew *)crew)->unfinished; }

void nbf_crew_run(void *crew, nbf_task_fn *task, void *job, size_t count) {
    nbf_crew *c = crew;
    c->task = task;
    c->job = job;
    atomic_store_explicit(&c->unfinished, count, memory_order_relaxed);
    c->unclaimed = count;
    if (count > 1) nbf_wake(&c->helpers, count - 1);
    while (!is_done(c))
        if (!run_a_task(c)) nbf_wait(&c->leader, is_done, c);
}

void nbf_crew_end_shift(nbf_crew *c) {
    c->shifts_ended++;
    nbf_wake(&c->helpers, SIZE_MAX);
}

typedef struct helper {
    const nbf_crew *crew;
    int shift;
} helper;

static bool is_called(const void *context) {
    const helper *h = context;
    return h->crew->unclaimed || h->crew->shifts_ended > h->shift;
}

void nbf_crew_serve(nbf_crew *c, int shift) {
    while (c->shifts_ended <= shift)
        if (!run_a_task(c)) nbf_wait(&c->helpers, is_called, &(helper){c, shift});
}
