/* A matmul calls these, so they allocate nothing. */
#include "base/process.h"

#include "base/sizes.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { TEXT_BYTES = 4096 };

/* An empty text if the file cannot be read. */
static char *read_text(const char *path, char *text, size_t room) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = file < 0 ? 0 : read(file, text, room - 1);
    if (file >= 0) close(file);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

static char *read_setting(const char *folder, const char *name, char *text, size_t room) {
    char path[TEXT_BYTES + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return read_text(path, text, room);
}

/* Version 2 has both numbers in one file. With no quota, the first is "max", or in version 1 -1. */
static int64_t quota_of(const char *folder, bool unified) {
    char text[64], *rest = NULL;
    const char *name = unified ? "cpu.max" : "cpu.cfs_quota_us";
    const int64_t quota = strtoll(read_setting(folder, name, text, sizeof text), &rest, 10);
    if (!unified) rest = read_setting(folder, "cpu.cfs_period_us", text, sizeof text);
    const int64_t period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? nbf_max(1, quota / period) : INT_MAX;
}

/* A group's parents bind it too. A container may see only the root, which is then its own group. */
static int64_t quota_along(const char *mount, const char *group, bool unified) {
    char folder[TEXT_BYTES];
    const size_t root = strlen(mount) + (unified ? 0 : strlen("/cpu"));
    snprintf(folder, sizeof folder, "%s%s%s", mount, unified ? "" : "/cpu", group);
    int64_t least = quota_of(folder, unified);
    for (char *slash; (slash = strrchr(folder, '/')) && slash >= folder + root;) {
        *slash = '\0';
        least = nbf_min(least, quota_of(folder, unified));
    }
    return least;
}

static bool lists_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0) return true;
    return false;
}

/* A line is NUMBER:CONTROLLERS:GROUP, and version 2's has no controllers. */
int nbf_cgroup_quota(const char *groups, const char *mount) {
    char text[TEXT_BYTES], *lines = read_text(groups, text, sizeof text);
    int64_t least = INT_MAX;
    for (char *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line) continue;
        const bool unified = !*controllers;
        if (unified || lists_cpu(controllers))
            least = nbf_min(least, quota_along(mount, line, unified));
    }
    return (int)least;
}

#ifdef __APPLE__
#include <sys/sysctl.h>

static bool ask_level(int level, const char *what, void *answer, size_t room) {
    char name[64];
    snprintf(name, sizeof name, "hw.perflevel%d.%s", level, what);
    return sysctlbyname(name, answer, &room, NULL, 0) == 0;
}

/* Level 0 is the fastest. A later one counts only if its name says that it is no efficiency core.
 */
static int system_limit(void) {
    int cores = 0;
    for (int level = 0, count = 0; ask_level(level, "logicalcpu", &count, sizeof count); level++) {
        char name[64] = "";
        const bool named = ask_level(level, "name", name, sizeof name - 1);
        if (level == 0 || (named && strcmp(name, "Efficiency") != 0)) cores += count;
    }
    return cores ? cores : INT_MAX;
}
#else
static int system_limit(void) { return nbf_cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup"); }
#endif

int nbf_core_allowance(void) {
    static atomic_int cache;
    if (!cache) cache = (int)nbf_max(1, nbf_min(sysconf(_SC_NPROCESSORS_ONLN), system_limit()));
    return cache;
}

#ifdef __linux__
#include <sys/syscall.h>

static int affinity(void) {
    uint64_t mask[128];
    const long bytes = syscall(SYS_sched_getaffinity, 0, sizeof mask, mask);
    int count = 0;
    for (long i = 0; i < bytes / (long)sizeof *mask; i++) count += __builtin_popcountll(mask[i]);
    return count ? count : INT_MAX;
}
#else
static int affinity(void) { return INT_MAX; }
#endif

int nbf_usable_cores(void) { return (int)nbf_min(nbf_core_allowance(), affinity()); }

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>

static bool may_have_threads(void) { return !__libc_single_threaded; }
#else
static bool may_have_threads(void) { return true; }
#endif

static _Thread_local bool had_threads, lost_threads;

static void before_fork(void) { had_threads = may_have_threads(); }
static void in_child(void) { lost_threads |= had_threads; }

/* From the start, since it may be the host that has made threads. */
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, NULL, in_child);
}

bool nbf_lost_threads(void) { return lost_threads; }

int64_t nbf_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
