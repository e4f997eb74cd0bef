/* Checking tensor descriptions. */
#include "layout/tensor.h"

#include <stdlib.h>

nbf_status nbf_check_rank(int rank, nbf_error *error) {
    if (rank >= 0 && rank <= NBF_MAX_RANK) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "rank %d is not in [0, %d]", rank, NBF_MAX_RANK);
}

nbf_status nbf_check_shape(int rank, const int64_t *shape, nbf_error *error) {
    NBF_TRY(nbf_check_rank(rank, error));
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

nbf_status nbf_resolve_axis(int *axis, int rank, const char *name, nbf_error *error) {
    if (*axis < -rank || *axis >= rank)
        return NBF_FAIL(error, NBF_INVALID, "%s %d is not in [%d, %d)", name, *axis, -rank, rank);
    if (*axis < 0) *axis += rank;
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

static nbf_status settle_grid(nbf_grid *grid, const nbf_tensor *tensor, int64_t entry_length,
                              const char *name, nbf_error *error) {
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
    int64_t count = 0;
    if (!nbf_multiply_sizes(nbf_grid_count(grid, tensor), entry_length, &count))
        return NBF_FAIL(error, NBF_INVALID, "%s overflows: the limit is 2^56 elements", name);
    return settle_bytes(&grid->bytes, grid->type, count, name, error);
}

nbf_status nbf_grid_settle(nbf_grid *grid, const nbf_tensor *tensor, const char *name,
                           nbf_error *error) {
    return settle_grid(grid, tensor, 1, name, error);
}

nbf_status nbf_tensor_settle(nbf_tensor *t, nbf_error *error) {
    t->bytes = nbf_stream_bytes(t->type, nbf_tensor_count(t) / nbf_vector_length(t));
    for (nbf_part part = NBF_SCALES; part < NBF_ORDER; part++) {
        nbf_grid *grid = nbf_edit_grid(t, part);
        grid->bytes = 0;
        if (grid->type)
            NBF_TRY(settle_grid(grid, t, nbf_entry_length(t, part), nbf_parts[part].name, error));
    }
    return NBF_OK;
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

static nbf_status check_axis(int axis, const nbf_tensor *t, const char *name, nbf_error *error) {
    if (axis >= 0 && axis < t->rank) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s %d is not in [0, %d)", name, axis, t->rank);
}

static nbf_status accept_vectors(nbf_tensor *t, nbf_error *error) {
    if (t->vector_length == 0 || t->vector_length == 1) {
        t->vector_length = t->vector_axis = 0;
        return NBF_OK;
    }
    if (t->vector_length < 0)
        return NBF_FAIL(error, NBF_INVALID, "vector_length %d is negative", t->vector_length);
    NBF_TRY(check_axis(t->vector_axis, t, "vector_axis", error));
    if (t->shape[t->vector_axis] % t->vector_length)
        return NBF_FAIL(error, NBF_INVALID,
                        "vector_length %d does not divide the length %" PRId64 " of axis %d",
                        t->vector_length, t->shape[t->vector_axis], t->vector_axis);
    if (!t->table.data)
        return NBF_FAIL(error, NBF_INVALID, "vector_length %d needs a table", t->vector_length);
    return NBF_OK;
}

static nbf_status accept_data(const nbf_tensor *tensor, const char *name, nbf_tensor *t,
                              nbf_error *error) {
    NBF_TRY(NBF_READ_TAGGED(t, tensor, name, error));
    NBF_TRY(check_type(t->type, name, error));
    NBF_TRY_IN(nbf_check_shape(t->rank, t->shape, error), error, "%s", name);
    if (!t->data) return NBF_FAIL(error, NBF_INVALID, "%s: data is NULL", name);
    for (int axis = t->rank; axis < NBF_MAX_RANK; axis++) t->shape[axis] = 0;
    if ((unsigned)t->coreml_op > NBF_COREML_LUT)
        return NBF_FAIL(error, NBF_INVALID, "%s: %d is not a Core ML op", name, (int)t->coreml_op);
    t->storage = NULL;
    NBF_TRY(accept_vectors(t, error));
    return settle_bytes(&t->bytes, t->type, nbf_tensor_count(t) / nbf_vector_length(t), name,
                        error);
}

static bool has_parameters(const nbf_tensor *t) {
    for (nbf_part part = NBF_SCALES; part < NBF_ORDER; part++)
        if (nbf_part_data(t, part)) return true;
    return t->offset_kind != NBF_OFFSET_NONE;
}

nbf_status nbf_array_accept(const nbf_tensor *array, const char *name, nbf_tensor *out,
                            nbf_error *error) {
    NBF_TRY(accept_data(array, name, out, error));
    if (has_parameters(out) || out->order)
        return NBF_FAIL(error, NBF_INVALID, "%s must be a plain array, with no scale or order",
                        name);
    return NBF_OK;
}

/* Checks which parts there are. */
static nbf_status check_presence(const nbf_tensor *t, nbf_error *error) {
    const char *name = nbf_type_name(t->type);
    if (!nbf_is_quantized(t))
        return has_parameters(t)
                   ? NBF_FAIL(error, NBF_INVALID,
                              "a dense %s tensor takes no scale, offset or table", name)
                   : NBF_OK;
    if (t->rank == 0) return NBF_FAIL(error, NBF_INVALID, "a quantized tensor cannot have rank 0");
    if (t->table.data && !nbf_is_unsigned(t->type))
        return NBF_FAIL(error, NBF_INVALID, "a table needs unsigned codes, not %s", name);
    if (!t->scale.data && !t->table.data && nbf_is_integer(t->type))
        return NBF_FAIL(error, NBF_INVALID, "%s codes need a scale", name);
    if ((unsigned)t->offset_kind > NBF_OFFSET_ADDED)
        return NBF_FAIL(error, NBF_INVALID, "%d is not an offset kind", (int)t->offset_kind);
    if (t->offset_kind == NBF_OFFSET_NONE && t->offset.data)
        return NBF_FAIL(error, NBF_INVALID,
                        "offset is given, but offset_kind does not say what to do with it");
    if (t->offset_kind != NBF_OFFSET_NONE)
        NBF_TRY(nbf_require(t->offset.data, "offset.data", error));
    if (!t->scale.data && (t->offset.data || t->super_scale.data))
        return NBF_FAIL(error, NBF_INVALID, "an offset or a super_scale needs a scale");
    if (!t->offset.data && t->super_offset.data)
        return NBF_FAIL(error, NBF_INVALID, "a super_offset needs an offset");
    return NBF_OK;
}

/* NULL if a grid may have its type, and otherwise the types that it may have. */
static const char *types_wanted(const nbf_tensor *t, nbf_part part) {
    const nbf_type type = nbf_part_type(t, part);
    if (nbf_is_float(type) || part == NBF_OFFSETS) return NULL;
    if (part == NBF_TABLE)
        return type == NBF_I8 || type == NBF_U8 ? NULL : "f32, f16, bf16, i8 or u8";
    if (part != NBF_SCALES) return "f32, f16 or bf16";
    return !nbf_is_integer(type) || t->super_scale.type || t->super_scale.data
               ? NULL
               : "f32, f16 or bf16, or a minifloat, and has no super_scale";
}

static nbf_status accept_grid(nbf_tensor *t, nbf_part part, nbf_error *error) {
    nbf_grid *grid = nbf_edit_grid(t, part);
    const char *name = nbf_parts[part].name;
    /* A caller who describes such a part and forgets its data would get other values. */
    if (grid->type && !grid->data &&
        (part > NBF_OFFSETS || (part == NBF_SCALES && nbf_is_quantized(t))))
        return NBF_FAIL(error, NBF_INVALID, "%s.data is NULL", name);
    if (!grid->data) {
        *grid = (nbf_grid){0};
        return NBF_OK;
    }
    NBF_TRY(settle_grid(grid, t, nbf_entry_length(t, part), name, error));
    if (types_wanted(t, part))
        return NBF_FAIL(error, NBF_INVALID, "%s is %s, not %s", name, nbf_type_name(grid->type),
                        types_wanted(t, part));
    if (part == NBF_TABLE && grid->block[t->vector_axis] % nbf_vector_length(t))
        return NBF_FAIL(error, NBF_INVALID, "table: blocks of %" PRId64 " cut vectors of %d",
                        grid->block[t->vector_axis], t->vector_length);
    return NBF_OK;
}

nbf_status nbf_tensor_accept(const nbf_tensor *tensor, nbf_tensor *out, nbf_error *error) {
    NBF_TRY(accept_data(tensor, "tensor", out, error));
    NBF_TRY(check_presence(out, error));
    for (nbf_part part = NBF_SCALES; part < NBF_ORDER; part++)
        NBF_TRY(accept_grid(out, part, error));
    if (!out->order) {
        out->order_axis = 0;
        return NBF_OK;
    }
    NBF_TRY(check_axis(out->order_axis, out, "order_axis", error));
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
