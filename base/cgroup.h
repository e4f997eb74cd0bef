/* Linux's quotas of CPU time. */
#ifndef NBF_CGROUP_H
#define NBF_CGROUP_H

/* The whole CPUs that the tightest quota allows, or INT_MAX. `groups` is a file in the form of
 * /proc/self/cgroup, and `mount` the folder under which its hierarchies lie. */
int nbf_cgroup_quota(const char *groups, const char *mount);

#endif
