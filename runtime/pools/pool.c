#include "runtime/pools/pool.h"

#include "base/process.h"
#include "base/sizes.h"

static void *help(void *crew) {
    nbf_crew_serve(crew, 0);
    return NULL;
}

static bool add_helper(nbf_pool *p) {
    if (p->helper_count == NBF_COUNT(p->helpers) || p->helper_count + 1 >= nbf_affinity_cores() ||
        pthread_create(&p->helpers[p->helper_count], NULL, help, &p->crew) != 0)
        return false;
    p->helper_count++;
    return true;
}

int nbf_pool_grow(nbf_pool *p, int threads) {
    while (p->helper_count + 1 < threads)
        if (!add_helper(p)) return p->helper_count + 1;
    return threads;
}

void nbf_pool_run(void *pool, nbf_task_fn *task, void *job, size_t count) {
    nbf_pool *p = pool;
    if (atomic_exchange(&p->taken, true)) {
        for (size_t i = 0; i < count; i++) task(job, i);
        return;
    }
    nbf_crew_run(&p->crew, task, job, count);
    p->taken = false;
}

void nbf_pool_end(nbf_pool *p) {
    nbf_crew_end_shift(&p->crew);
    while (p->helper_count) pthread_join(p->helpers[--p->helper_count], NULL);
}
