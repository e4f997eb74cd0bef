/* A matmul calls these, so they allocate nothing. */
#include "base/process.h"

#include "base/cgroup.h"
#include "base/sizes.h"

#include <limits.h>
#include <stdatomic.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static int allowance(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

/* Windows puts cores in groups of at most 64, and a thread's affinity lies within one. */
int nbf_affinity_cores(void) {
    GROUP_AFFINITY own;
    const bool known = GetThreadGroupAffinity(GetCurrentThread(), &own) && own.Mask;
    return known ? __builtin_popcountll(own.Mask) : INT_MAX;
}

bool nbf_lost_threads(void) { return false; }

int64_t nbf_nanoseconds(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    const int64_t seconds = now.QuadPart / rate.QuadPart, ticks = now.QuadPart % rate.QuadPart;
    return seconds * 1000000000 + ticks * 1000000000 / rate.QuadPart;
}
#else
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#include <sys/sysctl.h>

static bool ask_level(int level, const char *what, void *answer, size_t room) {
    char name[64];
    snprintf(name, sizeof name, "hw.perflevel%d.%s", level, what);
    return sysctlbyname(name, answer, &room, NULL, 0) == 0;
}

/* Level 0 is the fastest. A later one counts only if it is named as no efficiency core. */
static int allowance(void) {
    int cores = 0;
    for (int level = 0, count = 0; ask_level(level, "logicalcpu", &count, sizeof count); level++) {
        char name[64] = "";
        const bool named = ask_level(level, "name", name, sizeof name - 1);
        if (level == 0 || (named && strcmp(name, "Efficiency") != 0)) cores += count;
    }
    return cores ? cores : INT_MAX;
}
#elif defined(__linux__)
static int allowance(void) { return nbf_cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup"); }
#else
static int allowance(void) { return INT_MAX; }
#endif

/* musl counts only those of the calling thread, so this is no fact about the process. */
static int cores_online(void) { return (int)nbf_max(1, sysconf(_SC_NPROCESSORS_ONLN)); }

#ifdef __linux__
#include <sys/syscall.h>

int nbf_affinity_cores(void) {
    uint64_t mask[128];
    const long bytes = syscall(SYS_sched_getaffinity, 0, sizeof mask, mask);
    int count = 0;
    for (long i = 0; i < bytes / (long)sizeof *mask; i++) count += __builtin_popcountll(mask[i]);
    return count ? count : cores_online();
}
#else
int nbf_affinity_cores(void) { return cores_online(); }
#endif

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
#endif

int nbf_core_allowance(void) {
    static atomic_int cache;
    if (!cache) cache = (int)nbf_max(1, allowance());
    return cache;
}

int nbf_usable_cores(void) { return (int)nbf_min(nbf_core_allowance(), nbf_affinity_cores()); }
