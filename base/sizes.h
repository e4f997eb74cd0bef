/* Arithmetic on sizes and axes. */
#ifndef NBF_SIZES_H
#define NBF_SIZES_H

#include <nibfold/tensor.h>

#include "base/compiler.h"

#define NBF_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Elements in a tensor, and bytes in any buffer, stay below this, so sums and bit counts of a few
 * of them cannot overflow. */
#define NBF_SIZE_LIMIT ((int64_t)1 << 56)

NBF_INLINE int64_t nbf_min(int64_t a, int64_t b) { return a < b ? a : b; }
NBF_INLINE int64_t nbf_max(int64_t a, int64_t b) { return a > b ? a : b; }
NBF_INLINE int64_t nbf_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
NBF_INLINE int64_t nbf_round_up(int64_t a, int64_t b) { return nbf_ceil_div(a, b) * b; }

static inline int64_t nbf_common_divisor(int64_t a, int64_t b) {
    return b ? nbf_common_divisor(b, a % b) : a;
}

/* False if the product of two non-negative sizes reaches NBF_SIZE_LIMIT. */
NBF_INLINE bool nbf_multiply_sizes(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product) && *product < NBF_SIZE_LIMIT;
}

/* Mixes one more value into a hash. Not for hostile input. */
NBF_INLINE uint64_t nbf_hash(uint64_t hash, uint64_t value) {
    hash = (hash + value + 1) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 29;
}

NBF_INLINE int64_t nbf_product(const int64_t *values, int count) {
    int64_t product = 1;
    for (int i = 0; i < count; i++) product *= values[i];
    return product;
}

NBF_INLINE nbf_shape_op nbf_swap_of_last_axes(int rank) {
    nbf_shape_op op = {sizeof op, NBF_TRANSPOSE, NBF_DIALECT_NUMPY, (size_t)rank, {0}};
    for (int axis = 0; axis < rank; axis++)
        op.args[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return op;
}

#endif
