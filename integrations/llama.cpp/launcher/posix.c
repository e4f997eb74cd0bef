#define _GNU_SOURCE // NOLINT: for asprintf
#include "integrations/llama.cpp/launcher/launcher.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach-o/dyld.h>

#define PRELOAD "DYLD_INSERT_LIBRARIES"

static bool find_self(char path[PATH_MAX]) {
    char link[PATH_MAX];
    return _NSGetExecutablePath(link, &(uint32_t){sizeof link}) == 0 && realpath(link, path);
}
#else
#define PRELOAD "LD_PRELOAD"

static bool find_self(char path[PATH_MAX]) { return realpath("/proc/self/exe", path); }
#endif

char *beside_us(const char *name) {
    char self[PATH_MAX], path[2 * PATH_MAX];
    if (!find_self(self)) return NULL;
    snprintf(path, sizeof path, "%.*s/%s", (int)(strrchr(self, '/') - self), self, name);
    return realpath(path, NULL);
}

static FILE *open_if_program(const char *path) {
    struct stat facts;
    const bool runs = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && access(path, X_OK) == 0;
    return runs ? fopen(path, "rb") : NULL;
}

FILE *open_program(const char *name) {
    if (strchr(name, '/')) return open_if_program(name);
    FILE *file = NULL;
    for (const char *folder = getenv("PATH"); folder && !file;) {
        char path[2 * PATH_MAX];
        const int length = (int)strcspn(folder, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", name);
        file = open_if_program(path);
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return file;
}

/* What the user has put there stays first. */
static void append(const char *variable, const char *item, int length) {
    const char *old = getenv(variable);
    char *list = NULL;
    if (asprintf(&list, "%s%s%.*s", old ? old : "", old && *old ? ":" : "", length, item) < 0)
        return;
    setenv(variable, list, 1);
    free(list);
}

/* A program that loads its back ends as modules reads the first variable, and for any other, the
 * system loads the library. Linux splits that list at spaces, but not its list of folders. */
static void offer(const char *library) {
    const char *old = getenv("GGML_BACKEND_PATH"), *name = strrchr(library, '/') + 1;
    setenv("GGML_BACKEND_PATH", library, !old || !*old);
    if (strpbrk(library, ":;$")) {
        complain("only a program that reads GGML_BACKEND_PATH is sped up, since ", library,
                 " has one of : ; $");
        return;
    }
#ifndef __APPLE__
    if (strchr(library, ' ')) {
        append("LD_LIBRARY_PATH", library, (int)(name - 1 - library));
        library = name;
    }
#endif
    (void)name;
    append(PRELOAD, library, (int)strlen(library));
}

int become(job j) {
    if (j.library) offer(j.library);
    execvp(*j.words, j.words);
    const int cause = errno;
    char reason[128];
    snprintf(reason, sizeof reason, ": %s", strerror(cause));
    complain("cannot run ", *j.words, reason);
    return cause == ENOENT ? NOT_FOUND : CANNOT_RUN;
}

/* One that was started with the variable set would have the back end both ways. */
static int become_with(job j, char *const more[2]) {
    size_t count = 0;
    while (j.words[count]) count++;
    char **words = calloc(count + 3, sizeof *words);
    if (!words) return OWN_FAILURE;
    memcpy(words, j.words, count * sizeof *words);
    memcpy(words + count, more, 2 * sizeof *words);
    const char *old = getenv("GGML_BACKEND_PATH");
    if (old && strstr(old, LIBRARY)) unsetenv("GGML_BACKEND_PATH");
    const int status = become((job){words, j.library});
    free(words);
    return status;
}

bool capture(job j, char *const more[2], char *output, size_t room) {
    FILE *file = tmpfile();
    if (!file) return false;
    const pid_t child = fork();
    if (child == 0)
        _exit(dup2(fileno(file), STDOUT_FILENO) < 0 ? OWN_FAILURE : become_with(j, more));
    int status = 1;
    if (child > 0) waitpid(child, &status, 0);
    const ssize_t count = pread(fileno(file), output, room - 1, 0);
    output[count > 0 ? count : 0] = '\0';
    fclose(file);
    return status == 0;
}
