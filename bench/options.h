/* The command line of nibfold-bench. */
#ifndef NBF_BENCH_OPTIONS_H
#define NBF_BENCH_OPTIONS_H

#include "bench/util.h"

typedef struct list {
    int count;
    int64_t values[512];
} list;

typedef enum mode {
    MODE_TOKENS,
    MODE_DEPTH,
    MODE_SWEEP,
    MODE_LAYOUT,
    MODE_BUSY,
    MODE_SIMULATE
} mode;

typedef struct options {
    mode mode;
    const char *shape;
    const char *model; /* NULL for made-up weights */
    nbf_model_options model_options;
    int64_t layers;  /* 0 for all */
    int64_t choices; /* 0 for as many as the model makes */
    int64_t block;   /* 0 for whole rows */
    nbf_offset_kind offsets;
    int activation_block;
    bool super_blocks;
    nbf_isa isa;
    list weights, precisions; /* empty if not given */
    list rows, threads, depths, caches;
} options;

/* Ends the program after --help, --version or a mistake. */
options parse_options(int argc, char **argv);

const char *weights_name(nbf_type type);

#endif
