/* For a host's pool that does not say how many threads it has. The machine's cores are no guide to
 * that, so we count those that come for our tasks. */
#ifndef NBF_CENSUS_H
#define NBF_CENSUS_H

#include <nibfold/matmul.h>

#include <stdatomic.h>

/* It starts zeroed, and calls may share it. */
typedef struct nbf_census {
    atomic_int most_called, most_came;
} nbf_census;

/* Has the effect of parallel_for(pool, task, job, count). The tasks start in their order, longest
 * first, however the pool shares out its indices. */
void nbf_census_run(nbf_census *census, nbf_parallel_for_fn *parallel_for, void *pool,
                    nbf_task_fn *task, void *job, size_t count);

int nbf_threads_to_call(const nbf_census *census);

#endif
