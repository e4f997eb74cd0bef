/* What the system gives this process: cores, threads and the time. */
#ifndef NBF_PROCESS_H
#define NBF_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

/* How many cores are worth keeping busy: those online, less Apple's efficiency cores, and no more
 * than a cgroup's quota pays for. It is found once. */
int nbf_core_allowance(void);

/* The same, within the calling thread's affinity as it is now. */
int nbf_usable_cores(void);

/* The whole CPUs that the tightest quota allows, or INT_MAX. `groups` is a file in the form of
 * /proc/self/cgroup, and `mount` the folder under which its hierarchies lie. */
int nbf_cgroup_quota(const char *groups, const char *mount);

/* Whether the calling thread came through a fork from a process that may have had other threads. */
bool nbf_lost_threads(void);

/* From a clock that never goes back. */
int64_t nbf_nanoseconds(void);

#endif
