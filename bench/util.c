#include "bench/util.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

nbf_error failure = NBF_INIT(nbf_error);

void check(nbf_status status) {
    if (status != NBF_OK) die(1, "%s", failure.message);
}

void die(int code, const char *format, ...) {
    progress("%s", "");
    va_list arguments;
    va_start(arguments, format);
    fputs("nibfold-bench: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(code);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) die(1, "out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int ascending(const void *first, const void *second) {
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return (values[count / 2] + values[(count - 1) / 2]) / 2;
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

uint64_t next_random(uint64_t *state) { return nbf_hash(nbf_hash(0, ++*state), 0); }

float next_gaussian(uint64_t *state) {
    const uint64_t bits = next_random(state);
    const double u = ((double)(bits >> 32) + 1) * 0x1p-32, v = (double)(uint32_t)bits * 0x1p-32;
    return (float)(sqrt(-2 * log(u)) * cos(2 * M_PI * v));
}
