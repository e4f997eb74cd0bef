/* Small things for the benchmarks, which end the program when anything fails. */
#ifndef NBF_BENCH_UTIL_H
#define NBF_BENCH_UTIL_H

#include <nibfold/nibfold.h>

#include "layout/support.h"

/* Pass this to the call that `check` receives. */
extern nbf_error failure;

void check(nbf_status status);
NBF_PRINTF(2, 3) _Noreturn void die(int code, const char *format, ...);

/* Zeroed, and never NULL. */
void *allocate(size_t count, size_t size);

double seconds_now(void);

/* Sorts `values`. */
double median(double *values, size_t count);

extern bool show_progress;

/* A line on stderr. On a terminal the next one replaces it, and an empty one clears it. */
NBF_PRINTF(1, 2) void progress(const char *format, ...);
void progress_step(const char *what, size_t done, size_t total);

uint64_t next_random(uint64_t *state);
float next_gaussian(uint64_t *state);

#endif
