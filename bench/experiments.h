/* The modes other than timing a token's linear layers. */
#ifndef NBF_BENCH_EXPERIMENTS_H
#define NBF_BENCH_EXPERIMENTS_H

#include "bench/options.h"

/* Adds attention to a token. */
void run_depth(const options *o);

/* Looks for cliffs between neighbouring formats, sizes and values of M. */
void run_sweep(const options *o);

/* What a weight's orientation, its packing and the activations' precision each cost. */
void run_layout(const options *o);

/* What the default threads cost while other processes keep every core busy. */
void run_busy(const options *o);

/* How well the task lists would share out over many cores. Nothing is timed. */
void run_simulation(const options *o);

#endif
