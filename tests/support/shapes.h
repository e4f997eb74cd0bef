/* Random shape ops, and what they do to dense values, worked out element by element. */
#ifndef NBF_TESTS_SHAPES_H
#define NBF_TESTS_SHAPES_H

#include "tests/support/tensors.h"

typedef struct dense {
    int rank;
    int64_t shape[NBF_MAX_RANK];
    float *values; /* scratch memory */
} dense;

#define OP(op_kind, ...) \
    ((nbf_shape_op){.size = sizeof(nbf_shape_op), \
                    .kind = (op_kind), \
                    .count = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
                    .args = {__VA_ARGS__}})

dense dense_of(const nbf_tensor *t);
int64_t dense_count(const dense *d);

/* Draws an op that suits `d` and applies it. The result has rank 1 to 5. */
nbf_shape_op apply_random_op(dense *d);

/* `d` with the given axis order. */
dense permuted(const dense *d, const int64_t *perm);

/* A slice and a concat of dense values. */
dense sliced(const dense *d, int axis, int64_t first, int64_t count);
dense joined(const dense *a, const dense *b, int axis);

/* The axis, or at random the same one counted from the end. */
int either_sign(int axis, int rank);

/* Reads Core ML's ops from the golden vectors' "transpose:1,0;squeeze:-". Returns their count. */
size_t parse_ops(const char *text, nbf_shape_op *ops);

#endif
