/* One forward pass of activations through a workload's weights. */
#ifndef NBF_BENCH_FORWARD_H
#define NBF_BENCH_FORWARD_H

#include "bench/read_limit.h"
#include "bench/workload.h"

typedef struct forward {
    const workload *workload;
    nbf_matmul_args args;
    nbf_matmul_plan plan; /* of the largest layer */
    float *y;
    int32_t *ids; /* [call][m][choices] */
    span *spans;  /* the bytes that each call reads */
    size_t span_count;
    double bytes;
} forward;

forward make_forward(const workload *w, int64_t m, int threads, nbf_precision precision);
void destroy_forward(forward *p);

/* Writes "KERNEL on 3 layers, KERNEL on 1 layer", and returns how many of them run scalar code. */
size_t list_kernels(const forward *p, char *text, size_t room);

/* Seconds for all layers. Each quantizes its own activations. */
double time_forward(const forward *p);

/* Relative L2 errors over all layers; `original` is 0 without a model. Ends the program if
 * `expected` is more than the precision allows. */
typedef struct errors {
    double expected, original;
} errors;

errors check_forward(const forward *p);

/* Makes each of m tokens' choices at random, with no expert twice. */
void choose_experts(int32_t *ids, int64_t m, int64_t choices, int64_t experts, uint64_t *seed);

#endif
