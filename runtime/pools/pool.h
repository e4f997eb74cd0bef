/* A crew with threads of its own, for where the host lends none and may have an OpenMP: two of
 * those in one process fight over the cores, or abort it. */
#ifndef NBF_POOL_H
#define NBF_POOL_H

#include "runtime/pools/crew.h"

typedef struct nbf_pool {
    nbf_crew crew;
    atomic_bool taken;
    int helper_count;
    pthread_t helpers[255];
} nbf_pool;

/* After a fork, the child sets its copy to this again. */
#define NBF_NEW_POOL {.crew = NBF_NEW_CREW}

/* Starts helpers, no more than have cores of their own. Returns how many of `threads` there are,
 * with the caller. Only one thread at a time may call this. */
int nbf_pool_grow(nbf_pool *pool, int threads);

/* An nbf_parallel_for_fn. One caller at a time has the helpers; another, meanwhile, works alone. */
void nbf_pool_run(void *pool, nbf_task_fn *task, void *job, size_t count);

/* Ends the helpers, and the pool. */
void nbf_pool_end(nbf_pool *pool);

#endif
