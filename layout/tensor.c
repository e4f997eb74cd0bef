/* Checking tensor descriptions. */
#include "layout/tensor.h"

#include <stdlib.h>

nbf_status nbf_check_shape(int rank, const int64_t *shape, nbf_error *error) {
    if (rank < 0 || rank > NBF_MAX_RANK)
        return NBF_FAIL(error, NBF_INVALID, "rank %d is not in [0, %d]", rank, NBF_MAX_RANK);
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 1)
            return NBF_FAIL(error, NBF_INVALID, "axis %d: length %" PRId64 " is less than 1", axis,
                            shape[axis]);
        if (!nbf_multiply_sizes(count, shape[axis], &count))
            return NBF_FAIL(error, NBF_INVALID, "shape %s overflows: the limit is 2^56 elements",
                            nbf_format_list(shape, rank).text);
    }
    return NBF_OK;
}

static nbf_status check_type(nbf_type type, const char *name, nbf_error *error) {
    if (nbf_bits(type)) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s: %d is not an element type", name, (int)type);
}

static nbf_status settle_bytes(size_t *bytes, nbf_type type, int64_t count, const char *name,
                               nbf_error *error) {
    const size_t needed = nbf_stream_bytes(type, count);
    if (*bytes && *bytes != needed)
        return NBF_FAIL(error, NBF_INVALID, "%s has %zu bytes, but %" PRId64 " %s values take %zu",
                        name, *bytes, count, nbf_type_name(type), needed);
    *bytes = needed;
    return NBF_OK;
}

nbf_status nbf_grid_settle(nbf_grid *grid, const nbf_tensor *tensor, const char *name,
                           nbf_error *error) {
    NBF_TRY(check_type(grid->type, name, error));
    for (int axis = 0; axis < NBF_MAX_RANK; axis++) {
        int64_t *block = &grid->block[axis];
        if (axis < tensor->rank && *block < 0)
            return NBF_FAIL(error, NBF_INVALID, "%s: axis %d: block %" PRId64 " is negative", name,
                            axis, *block);
        if (axis >= tensor->rank)
            *block = 0;
        else if (*block == 0 || *block > tensor->shape[axis])
            *block = tensor->shape[axis];
    }
    return settle_bytes(&grid->bytes, grid->type, nbf_grid_count(grid, tensor), name, error);
}

nbf_status nbf_check_order(const void *order, int64_t count, nbf_error *error) {
    if (count > INT32_MAX)
        return NBF_FAIL(error, NBF_INVALID, "order: %" PRId64 " indices do not fit int32", count);
    uint8_t *seen = calloc((size_t)count, 1);
    if (!seen) return nbf_no_memory((size_t)count, error);
    nbf_status status = NBF_OK;
    for (int64_t i = 0; i < count && status == NBF_OK; i++) {
        const int64_t index = nbf_order_at(order, i);
        if (index < 0 || index >= count || seen[index]++)
            status =
                NBF_FAIL(error, NBF_INVALID,
                         "order[%" PRId64 "] = %" PRId64 " is repeated or not in [0, %" PRId64 ")",
                         i, index, count);
    }
    free(seen);
    return status;
}

static nbf_status accept_data(const nbf_tensor *tensor, const char *name, nbf_tensor *t,
                              nbf_error *error) {
    NBF_TRY(NBF_READ_TAGGED(t, tensor, name, error));
    NBF_TRY(check_type(t->type, name, error));
    NBF_TRY_IN(nbf_check_shape(t->rank, t->shape, error), error, "%s", name);
    if (!t->data) return NBF_FAIL(error, NBF_INVALID, "%s: data is NULL", name);
    for (int axis = t->rank; axis < NBF_MAX_RANK; axis++) t->shape[axis] = 0;
    t->storage = NULL;
    return settle_bytes(&t->bytes, t->type, nbf_tensor_count(t), name, error);
}

static bool has_parameters(const nbf_tensor *t) {
    return t->scale.data || t->offset.data || t->offset_kind != NBF_OFFSET_NONE;
}

nbf_status nbf_array_accept(const nbf_tensor *array, const char *name, nbf_tensor *out,
                            nbf_error *error) {
    NBF_TRY(accept_data(array, name, out, error));
    if (has_parameters(out) || out->order)
        return NBF_FAIL(error, NBF_INVALID, "%s must be a plain array, with no scale or order",
                        name);
    return NBF_OK;
}

static nbf_status accept_parameters(nbf_tensor *t, nbf_error *error) {
    if (t->rank == 0) return NBF_FAIL(error, NBF_INVALID, "a quantized tensor cannot have rank 0");
    if (!t->scale.data)
        return NBF_FAIL(error, NBF_INVALID, "%s codes need a scale", nbf_type_name(t->type));
    NBF_TRY(nbf_grid_settle(&t->scale, t, "scale", error));
    if (!nbf_is_float(t->scale.type))
        return NBF_FAIL(error, NBF_INVALID, "scale is %s, not f32, f16 or bf16",
                        nbf_type_name(t->scale.type));
    if ((unsigned)t->offset_kind > NBF_OFFSET_ADDED)
        return NBF_FAIL(error, NBF_INVALID, "%d is not an offset kind", (int)t->offset_kind);
    if (t->offset_kind == NBF_OFFSET_NONE) {
        if (t->offset.data)
            return NBF_FAIL(error, NBF_INVALID,
                            "offset is given, but offset_kind does not say what to do with it");
        t->offset = (nbf_grid){0};
        return NBF_OK;
    }
    NBF_TRY(nbf_require(t->offset.data, "offset.data", error));
    return nbf_grid_settle(&t->offset, t, "offset", error);
}

nbf_status nbf_tensor_accept(const nbf_tensor *tensor, nbf_tensor *out, nbf_error *error) {
    NBF_TRY(accept_data(tensor, "tensor", out, error));
    if (nbf_is_quantized(out)) {
        NBF_TRY(accept_parameters(out, error));
    } else if (has_parameters(out)) {
        return NBF_FAIL(error, NBF_INVALID, "a dense %s tensor takes no scale or offset",
                        nbf_type_name(out->type));
    } else {
        out->scale = out->offset = (nbf_grid){0};
    }
    if (!out->order) {
        out->order_axis = 0;
        return NBF_OK;
    }
    if (out->order_axis < 0 || out->order_axis >= out->rank)
        return NBF_FAIL(error, NBF_INVALID, "order_axis %d is not in [0, %d)", out->order_axis,
                        out->rank);
    NBF_TRY(nbf_check_order(out->order, out->shape[out->order_axis], error));
    if (out->shape[out->order_axis] == 1) {
        out->order = NULL;
        out->order_axis = 0;
    }
    return NBF_OK;
}

nbf_status nbf_tensor_check(const nbf_tensor *tensor, nbf_error *error) {
    nbf_tensor checked;
    return nbf_tensor_accept(tensor, &checked, error);
}

int64_t nbf_grid_row_start(const nbf_grid *grid, const nbf_tensor *t, int64_t row) {
    int64_t start = 0, stride = nbf_grid_length(grid, t, t->rank - 1);
    for (int axis = t->rank - 2; axis >= 0; axis--) {
        start += row % t->shape[axis] / grid->block[axis] * stride;
        stride *= nbf_grid_length(grid, t, axis);
        row /= t->shape[axis];
    }
    return start;
}
