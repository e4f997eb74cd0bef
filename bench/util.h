/* Clocks, medians and random numbers for the benchmarks. */
#ifndef NBF_BENCH_UTIL_H
#define NBF_BENCH_UTIL_H

#include "console/console.h"

double seconds_now(void);

/* Sorts `values`. */
double median(double *values, size_t count);

typedef double timer(const void *context);

/* The median of b's time over a's, for up to 101 rounds in turn. */
double paired(timer *a, const void *of_a, timer *b, const void *of_b, int rounds);

/* Prints a ratio beside its target. */
void report(const char *what, double ratio, double most);

uint64_t next_random(uint64_t *state);
float next_gaussian(uint64_t *state);

#endif
