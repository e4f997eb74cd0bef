/* What contenders.py calls in the module of a contender that is written in C. */
#ifndef NBF_COMPARE_CONTENDER_H
#define NBF_COMPARE_CONTENDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

typedef struct contender contender;

/* An [n, k] weight as a GGUF file holds it, or a stack of `experts` of them. */
typedef struct gguf_weight {
    int type;
    int64_t n, k;
    const void *blocks;
    size_t bytes;
    int64_t experts; /* 0 if it is no stack */
    bool x_per_choice;
} gguf_weight;

/* A run takes `passes` batches of m tokens through every layer, one batch after another. */
typedef struct batches {
    const float *x; /* each layer multiplies as much of its start as it needs */
    int64_t m, passes;
    int64_t choices;    /* 1 if there are no experts */
    const int32_t *ids; /* [passes][m][choices], or NULL */
} batches;

/* For `count` layers. nibfold takes the path of a shared library, and an instruction set's name as
 * `variant`. ggml takes no path, and "repacked" or "plain". */
contender *contender_create(int count, const char *library, const char *variant);
void contender_destroy(contender *c);

/* A version, or NULL if this build is not vectorized. */
const char *contender_version(const contender *c);

/* Returns the name of the layout that it chose. */
const char *contender_load(contender *c, int layer, const gguf_weight *weight);

/* Frees every layer's weights. Load them all and plan again before the next run. */
void contender_unload(contender *c);

void contender_dequantize(const contender *c, const gguf_weight *weight, float *values);

/* The buffers of `input` must stay valid. */
void contender_plan(contender *c, const batches *input, int precision, int threads);

void contender_run(contender *c);

/* Of the last pass: [m * choices, n]. */
const float *contender_output(const contender *c, int layer);

/* Only nibfold's module has these: a plain read of its packed weights, and their size. */
void contender_read(contender *c);
size_t contender_bytes(const contender *c);

/* And this: a run's multiplications of int8, bare. False if the kernel has no such instruction. */
bool contender_multiply(const contender *c);

#pragma GCC visibility pop

#endif
