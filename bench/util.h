/* Clocks, medians and random numbers for the benchmarks. */
#ifndef NBF_BENCH_UTIL_H
#define NBF_BENCH_UTIL_H

#include "base/sizes.h"
#include "console/console.h"

double seconds_now(void);

/* Sorts `values`. */
double median(double *values, size_t count);

uint64_t next_random(uint64_t *state);
float next_gaussian(uint64_t *state);

#endif
