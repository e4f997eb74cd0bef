/* Threads from anywhere, as a pool. One leads: it shares out tasks and takes those that nobody has
 * come for, so a helper that is asleep or has no core holds nothing up. The others serve in shifts,
 * which the leader ends. */
#ifndef NBF_CREW_H
#define NBF_CREW_H

#include <nibfold/matmul.h>

#include "runtime/pools/waiting.h"

typedef struct nbf_crew {
    _Alignas(64) atomic_size_t unclaimed;
    nbf_task_fn *task;
    void *job;
    atomic_int shifts_ended; /* the leader may reset it while nobody serves */
    _Alignas(64) atomic_size_t unfinished;
    _Alignas(64) nbf_waiters helpers, leader;
} nbf_crew;

#define NBF_NEW_CREW {.helpers = NBF_NO_WAITERS, .leader = NBF_NO_WAITERS}

/* For the leader. The first is an nbf_parallel_for_fn whose pool is a crew. */
void nbf_crew_run(void *crew, nbf_task_fn *task, void *job, size_t count);
void nbf_crew_end_shift(nbf_crew *crew);

/* Takes tasks until the shift of that number, counted from 0, has ended. */
void nbf_crew_serve(nbf_crew *crew, int shift);

#endif
