/* What the system gives this process: cores, threads and the time. */
#ifndef NBF_PROCESS_H
#define NBF_PROCESS_H

#include <nibfold/base.h>

/* nbf_usable_cores without regard to affinity. It is found once. */
int nbf_core_allowance(void);

/* Whether the calling thread came through a fork from a process that may have had other threads. */
bool nbf_lost_threads(void);

/* From a clock that never goes back. */
int64_t nbf_nanoseconds(void);

/* Lets another thread have the core. */
void nbf_yield(void);

#endif
