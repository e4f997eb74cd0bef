/* What a shape op makes of a shape. */
#ifndef NBF_SHAPE_H
#define NBF_SHAPE_H

#include "layout/tensor.h"

typedef struct nbf_dims {
    int rank;
    int64_t shape[NBF_MAX_RANK];
} nbf_dims;

NBF_INLINE nbf_dims nbf_dims_of(const nbf_tensor *t) {
    nbf_dims dims = {.rank = t->rank};
    memcpy(dims.shape, t->shape, (size_t)t->rank * sizeof *t->shape);
    return dims;
}

/* Only the values of a graph have unknown lengths. */
NBF_INLINE bool nbf_is_known(int64_t length) { return length != NBF_UNKNOWN_LENGTH; }

NBF_INLINE bool nbf_may_equal(int64_t a, int64_t b) {
    return a == b || !nbf_is_known(a) || !nbf_is_known(b);
}

NBF_INLINE int nbf_unknown_count(const nbf_dims *d) {
    int count = 0;
    for (int axis = 0; axis < d->rank; axis++) count += !nbf_is_known(d->shape[axis]);
    return count;
}

/* The same shape with 1 for each unknown length. */
NBF_INLINE nbf_dims nbf_least_dims(const nbf_dims *d) {
    nbf_dims least = *d;
    for (int axis = 0; axis < d->rank; axis++)
        if (!nbf_is_known(d->shape[axis])) least.shape[axis] = 1;
    return least;
}

/* nbf_check_shape, but lengths may be unknown. */
nbf_status nbf_check_dims(const nbf_dims *d, nbf_error *error);

NBF_INLINE int64_t nbf_dims_count(const nbf_dims *d) { return nbf_product(d->shape, d->rank); }

/* The last axis is 1 back. Axes that are not there have length 1, as in broadcasting. */
NBF_INLINE int64_t nbf_length_from_end(const nbf_dims *d, int back) {
    return back <= d->rank ? d->shape[d->rank - back] : 1;
}

/* Checks a caller's op against the shape `in`. `plain` receives the same op in NumPy's dialect,
 * with no negative or inferred argument and with SQUEEZE_ALL spelled out as a SQUEEZE. */
nbf_status nbf_resolve_shape_op(const nbf_shape_op *op, const nbf_dims *in, nbf_shape_op *plain,
                                nbf_dims *out, nbf_error *error);

/* nbf_fold on the description alone: the buffers of `t`, a checked tensor, become meaningless. */
nbf_status nbf_fold_description(nbf_tensor *t, const nbf_shape_op *ops, size_t count,
                                nbf_error *error);

const char *nbf_shape_op_name(nbf_shape_op_kind kind);

#endif
