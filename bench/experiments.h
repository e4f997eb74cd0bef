/* The modes that print ratios between cases timed in turn. */
#ifndef NBF_BENCH_EXPERIMENTS_H
#define NBF_BENCH_EXPERIMENTS_H

#include "bench/options.h"

/* Looks for cliffs between neighbouring formats, sizes and values of M. */
void run_sweep(const options *o);

/* What a weight's orientation, its packing and the activations' precision each cost. */
void run_layout(const options *o);

#endif
