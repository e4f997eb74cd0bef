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
#endif
