/* A matmul calls this, so it allocates nothing. */
#include "base/cgroup.h"

#include "base/sizes.h"

#ifdef __linux__
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

int64_t nbf_read_figure(const char *path, const char *label) {
    char text[TEXT_BYTES], *lines = read_text(path, text, sizeof text);
    for (const char *line; (line = strsep(&lines, "\n"));)
        if (strncmp(line, label, strlen(label)) == 0)
            return strtoll(line + strlen(label), NULL, 10);
    return 0;
}

static int64_t figure_in(const char *folder, const char *name, const char *label) {
    char path[TEXT_BYTES + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return nbf_read_figure(path, label);
}

/* Version 2 has both numbers in one file. With no quota, the first is "max", or in version 1 -1. */
static int64_t quota_of(const char *folder, bool unified) {
    char path[TEXT_BYTES + 32], text[64], *rest = NULL;
    snprintf(path, sizeof path, "%s/%s", folder, unified ? "cpu.max" : "cpu.cfs_quota_us");
    const int64_t quota = strtoll(read_text(path, text, sizeof text), &rest, 10);
    const int64_t period =
        unified ? strtoll(rest, NULL, 10) : figure_in(folder, "cpu.cfs_period_us", "");
    return quota > 0 && period > 0 ? nbf_max(1, quota / period) : INT_MAX;
}

/* Version 2 slows a group down at one limit, and ends it at the other. "max" reads as 0. */
static int64_t memory_of(const char *folder, bool unified) {
    const int64_t most = figure_in(folder, unified ? "memory.max" : "memory.limit_in_bytes", "");
    const int64_t high = unified ? figure_in(folder, "memory.high", "") : 0;
    const int64_t limit = most > 0 && high > 0 ? nbf_min(most, high) : nbf_max(most, high);
    if (limit <= 0) return INT64_MAX;
    const int64_t held = figure_in(folder, "memory.stat", unified ? "anon " : "total_rss ") +
                         figure_in(folder, "memory.stat", unified ? "shmem " : "total_shmem ");
    return nbf_max(0, limit - held);
}

typedef struct controller {
    const char *name;
    int64_t (*limit_of)(const char *folder, bool unified);
} controller;

/* A group's parents bind it too. A container may see only the root, which is then its own group. */
static int64_t least_along(controller c, const char *mount, const char *group, bool unified) {
    char folder[TEXT_BYTES];
    const size_t root = strlen(mount) + (unified ? 0 : 1 + strlen(c.name));
    snprintf(folder, sizeof folder, "%s%s%s%s", mount, unified ? "" : "/", unified ? "" : c.name,
             group);
    int64_t least = c.limit_of(folder, unified);
    for (char *slash; (slash = strrchr(folder, '/')) && slash >= folder + root;) {
        *slash = '\0';
        least = nbf_min(least, c.limit_of(folder, unified));
    }
    return least;
}

static bool is_listed(controller c, char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, c.name) == 0) return true;
    return false;
}

/* A line is NUMBER:CONTROLLERS:GROUP, and version 2's has no controllers. */
static int64_t least_limit(controller c, const char *groups, const char *mount) {
    char text[TEXT_BYTES], *lines = read_text(groups, text, sizeof text);
    int64_t least = INT64_MAX;
    for (char *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line) continue;
        const bool unified = !*controllers;
        if (unified || is_listed(c, controllers))
            least = nbf_min(least, least_along(c, mount, line, unified));
    }
    return least;
}

int nbf_cgroup_quota(const char *groups, const char *mount) {
    return (int)nbf_min(INT_MAX, least_limit((controller){"cpu", quota_of}, groups, mount));
}

int64_t nbf_cgroup_memory(const char *groups, const char *mount) {
    return least_limit((controller){"memory", memory_of}, groups, mount);
}
#endif
