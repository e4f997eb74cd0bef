/* Linux's limits on CPU time and memory. */
#ifndef NBF_CGROUP_H
#define NBF_CGROUP_H

#include <stdint.h>

/* The number after `label`, on the first line of a short file that starts with that; or 0. */
int64_t nbf_read_figure(const char *path, const char *label);

/* The whole CPUs that the tightest quota allows, or INT_MAX. `groups` is a file in the form of
 * /proc/self/cgroup, and `mount` the folder under which its hierarchies lie. */
int nbf_cgroup_quota(const char *groups, const char *mount);

/* Likewise, the bytes that are left under the tightest limit, or INT64_MAX. Cached files are free.
 */
int64_t nbf_cgroup_memory(const char *groups, const char *mount);

#endif
