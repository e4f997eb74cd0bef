/* What the system gives this process: cores, threads and the time. */
#ifndef NBF_PROCESS_H
#define NBF_PROCESS_H

#include <nibfold/base.h>

/* The most cores that the whole process should keep busy, or INT_MAX. It is found once. */
int nbf_core_allowance(void);

/* The cores on which the calling thread may run, whatever its quota. */
int nbf_affinity_cores(void);

/* Whether the calling thread came through a fork from a process that may have had other threads. */
bool nbf_lost_threads(void);

/* From a clock that never goes back. */
int64_t nbf_nanoseconds(void);

#endif
