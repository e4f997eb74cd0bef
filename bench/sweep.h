#ifndef NBF_BENCH_SWEEP_H
#define NBF_BENCH_SWEEP_H

#include "bench/options.h"

/* Looks for cliffs: prints ratios between neighbouring cases, each pair timed in turn. */
void run_sweep(const options *o);

#endif
