#include "layout/shape.h"

const char *nbf_shape_op_name(nbf_shape_op_kind kind) {
    switch (kind) {
    case NBF_TRANSPOSE: return "transpose";
    case NBF_EXPAND_DIMS: return "expand_dims";
    case NBF_SQUEEZE:
    case NBF_SQUEEZE_ALL: return "squeeze";
    case NBF_RESHAPE: return "reshape";
    }
    return NULL;
}

nbf_status nbf_check_dims(const nbf_dims *d, nbf_error *error) {
    const nbf_dims least = nbf_least_dims(d);
    return nbf_check_shape(least.rank, least.shape, error);
}

static bool is_coreml(nbf_dialect dialect) {
    return dialect == NBF_DIALECT_COREML || dialect == NBF_DIALECT_COREML_IOS16;
}

/* Makes the arguments distinct axes in [0, rank), and marks them in `listed`. */
static nbf_status resolve_axes(nbf_shape_op *op, int rank, bool *listed, nbf_error *error) {
    for (size_t i = 0; i < op->count; i++) {
        int64_t *axis = &op->args[i];
        if (*axis < -rank || *axis >= rank)
            return NBF_FAIL(error, NBF_INVALID, "axis %" PRId64 " is not in [%d, %d)", *axis, -rank,
                            rank);
        if (*axis < 0) *axis += rank;
        if (listed[*axis])
            return NBF_FAIL(error, NBF_INVALID, "axis %" PRId64 " is listed twice", *axis);
        listed[*axis] = true;
    }
    return NBF_OK;
}

static nbf_status transpose(nbf_shape_op *op, const nbf_dims *in, nbf_dims *out, nbf_error *error) {
    if (op->count != (size_t)in->rank)
        return NBF_FAIL(error, NBF_INVALID, "%zu axes are given for rank %d", op->count, in->rank);
    bool listed[NBF_MAX_RANK] = {0};
    NBF_TRY(resolve_axes(op, in->rank, listed, error));
    for (; out->rank < in->rank; out->rank++)
        out->shape[out->rank] = in->shape[op->args[out->rank]];
    return NBF_OK;
}

static nbf_status expand(nbf_shape_op *op, const nbf_dims *in, nbf_dims *out, nbf_error *error) {
    out->rank = in->rank + (int)op->count;
    if (out->rank > NBF_MAX_RANK)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "rank %d is more than %d", out->rank, NBF_MAX_RANK);
    bool listed[NBF_MAX_RANK] = {0};
    NBF_TRY(resolve_axes(op, out->rank, listed, error));
    for (int axis = 0, next = 0; axis < out->rank; axis++)
        out->shape[axis] = listed[axis] ? 1 : in->shape[next++];
    return NBF_OK;
}

static nbf_status squeeze(nbf_shape_op *op, const nbf_dims *in, nbf_dims *out, nbf_error *error) {
    const bool all = op->kind == NBF_SQUEEZE_ALL;
    if (all && op->count)
        return NBF_FAIL(error, NBF_INVALID, "NBF_SQUEEZE_ALL takes no axes, not %zu", op->count);
    bool listed[NBF_MAX_RANK] = {0};
    NBF_TRY(resolve_axes(op, in->rank, listed, error));
    op->kind = NBF_SQUEEZE;
    op->count = 0;
    for (int axis = 0; axis < in->rank; axis++) {
        const bool optional = all || (listed[axis] && is_coreml(op->dialect));
        if (optional && !nbf_is_known(in->shape[axis]))
            return NBF_FAIL(error, NBF_UNSUPPORTED,
                            "axis %d has an unknown length, which leaves the rank unknown", axis);
        if (listed[axis] && !optional && !nbf_may_equal(in->shape[axis], 1))
            return NBF_FAIL(error, NBF_INVALID, "axis %d has length %" PRId64 ", not 1", axis,
                            in->shape[axis]);
        if ((all || listed[axis]) && nbf_may_equal(in->shape[axis], 1))
            op->args[op->count++] = axis;
        else
            out->shape[out->rank++] = in->shape[axis];
    }
    return NBF_OK;
}

/* The length that a 0 at `axis` of a reshape stands for. */
static nbf_status copied_length(const nbf_shape_op *op, const nbf_dims *in, int axis,
                                int64_t *length, nbf_error *error) {
    const int rank = (int)op->count;
    const int partner = op->dialect == NBF_DIALECT_ONNX ? axis : axis + in->rank - rank;
    if (op->dialect == NBF_DIALECT_NUMPY)
        return NBF_FAIL(error, NBF_INVALID,
                        "axis %d: a length of 0 needs the Core ML or ONNX dialect", axis);
    if (partner >= in->rank || (op->dialect == NBF_DIALECT_COREML_IOS16 && rank != in->rank))
        return NBF_FAIL(error, NBF_INVALID,
                        "axis %d: a 0 has no length to copy from rank %d to rank %d", axis,
                        in->rank, rank);
    *length = partner < 0 ? 1 : in->shape[partner];
    return NBF_OK;
}

/* An unknown length that a 0 copies counts on neither side. Any other leaves the count open. */
static nbf_status reshape(nbf_shape_op *op, const nbf_dims *in, nbf_dims *out, nbf_error *error) {
    const nbf_dims least = nbf_least_dims(in);
    const int64_t count = nbf_dims_count(&least);
    int64_t known = 1;
    int inferred = -1, open = nbf_unknown_count(in);
    bool fits = true;
    out->rank = (int)op->count;
    for (int axis = 0; axis < out->rank; axis++) {
        int64_t *length = &out->shape[axis];
        *length = op->args[axis];
        if (*length == 0) NBF_TRY(copied_length(op, in, axis, length, error));
        if (op->args[axis] == 0 && !nbf_is_known(*length))
            open--;
        else if (*length == -1 && inferred < 0)
            inferred = axis;
        else if (*length < 0)
            return NBF_FAIL(error, NBF_INVALID,
                            "axis %d: length %" PRId64 " is negative, and only one may be -1", axis,
                            *length);
        else
            fits = fits && nbf_multiply_sizes(known, *length, &known);
    }
    if (!fits || (!open && (inferred < 0 ? known != count : count % known != 0)))
        return NBF_FAIL(error, NBF_INVALID, "%" PRId64 " elements do not fill shape %s", count,
                        NBF_SHAPE_TEXT(out));
    if (inferred >= 0) out->shape[inferred] = open ? NBF_UNKNOWN_LENGTH : count / known;
    memcpy(op->args, out->shape, sizeof op->args);
    return NBF_OK;
}

nbf_status nbf_resolve_shape_op(const nbf_shape_op *op, const nbf_dims *in, nbf_shape_op *plain,
                                nbf_dims *out, nbf_error *error) {
    NBF_TRY(NBF_READ_TAGGED(plain, op, "op", error));
    if (!nbf_shape_op_name(plain->kind))
        return NBF_FAIL(error, NBF_INVALID, "%d is not a shape op", (int)plain->kind);
    if ((unsigned)plain->dialect > NBF_DIALECT_ONNX)
        return NBF_FAIL(error, NBF_INVALID, "%d is not a dialect", (int)plain->dialect);
    if (plain->count > NBF_MAX_RANK)
        return NBF_FAIL(error, NBF_INVALID, "%zu arguments are more than %d", plain->count,
                        NBF_MAX_RANK);
    nbf_dims result = {0};
    const nbf_status status = plain->kind == NBF_TRANSPOSE ? transpose(plain, in, &result, error)
                              : plain->kind == NBF_EXPAND_DIMS ? expand(plain, in, &result, error)
                              : plain->kind == NBF_RESHAPE     ? reshape(plain, in, &result, error)
                                                               : squeeze(plain, in, &result, error);
    NBF_TRY_IN(status, error, "%s of %s", nbf_shape_op_name(plain->kind), NBF_SHAPE_TEXT(in));
    plain->dialect = NBF_DIALECT_NUMPY;
    *out = result;
    return NBF_OK;
}
