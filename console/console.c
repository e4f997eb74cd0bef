#include "console/console.h"

#include "base/program.h"

#include <errno.h>

const char *program = "nibfold";
nbf_error failure = NBF_INIT(nbf_error);

phrase printable(const char *name) {
    phrase out;
    nbf_escape(out.text, sizeof out.text, name);
    return out;
}

void check(nbf_status status) {
    if (status != NBF_OK) die(1, "%s", failure.message);
}

void complain(const char *format, ...) {
    char text[sizeof(phrase)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    progress("%s", "");
    fprintf(stderr, "%s: %s\n", program, printable(text).text);
}

void start_program(int *argc, char ***argv) {
    if (!nbf_start_program(argc, argv)) die(EXIT_FAILURE, "cannot set up arguments and streams");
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
    if (nbf_errors_reach_terminal())
        fprintf(stderr, "\r\033[K%s", printable(line).text);
    else if (*line)
        fprintf(stderr, "... %s\n", printable(line).text);
}

void progress_step(const char *what, size_t done, size_t total) {
    if (nbf_errors_reach_terminal())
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
