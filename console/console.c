#include "console/console.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

const char *program = "nibfold";
nbf_error failure = NBF_INIT(nbf_error);

void check(nbf_status status) {
    if (status != NBF_OK) die(1, "%s", failure.message);
}

LIKE_PRINTF(1, 0) static void say(const char *format, va_list arguments) {
    progress("%s", "");
    fprintf(stderr, "%s: ", program);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

void die(int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    exit(code);
}

/* Writing to them goes on failing. */
void hold_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != stream) exit(EXIT_FAILURE);
}

int flush_output(void) {
    if (fflush(stdout) != 0) return errno;
    return ferror(stdout) ? EIO : 0;
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) die(1, "out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

bool show_progress = true;

void progress(const char *format, ...) {
    if (!show_progress) return;
    char line[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r\033[K%s", line);
    else if (*line)
        fprintf(stderr, "... %s\n", line);
}

void progress_step(const char *what, size_t done, size_t total) {
    if (isatty(STDERR_FILENO))
        progress("%s: %zu of %zu", what, done + 1, total);
    else if (done == 0)
        progress("%s", what);
}

const char *const offset_names[] = {"none", "subtracted", "added", NULL};
const char *const orientation_names[] = {"nk", "kn", NULL};

int64_t parse_number(const char *flag, const char *text, int64_t least) {
    char *end = NULL;
    errno = 0;
    const long long value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < least || value > INT32_MAX)
        die(2, "--%s: '%s' is not a whole number from %" PRId64 " to %d", flag, text, least,
            INT32_MAX);
    return value;
}

int parse_choice(const char *flag, const char *text, const char *const *names) {
    char choices[200] = "";
    for (int i = 0; names[i]; i++) {
        if (!*names[i]) continue;
        if (strcmp(text, names[i]) == 0) return i;
        const size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", used ? ", " : "", names[i]);
    }
    die(2, "--%s: '%s' is not one of %s", flag, text, choices);
}
