/* Core ML's compressed constants: from each op's inputs to a tensor. */
#include "layout/coreml_ops.h"

static nbf_status finish(nbf_tensor *t, nbf_coreml_op op, const nbf_tensor *input,
                         nbf_tensor *out) {
    t->coreml_op = nbf_coreml_fits(t, op, NULL) == NBF_OK ? op : NBF_COREML_NONE;
    return nbf_tensor_replace(NBF_OK, t, input, out);
}

typedef nbf_status grid_fn(const nbf_tensor *parameter, const nbf_tensor *data, int axis,
                           nbf_grid *grid, nbf_error *error);

static nbf_status blockwise_grid(const nbf_tensor *parameter, const nbf_tensor *data, int unused,
                                 nbf_grid *grid, nbf_error *error) {
    (void)unused;
    if (parameter->rank != data->rank)
        return NBF_FAIL(error, NBF_INVALID, "rank %d is not the data's rank %d", parameter->rank,
                        data->rank);
    for (int axis = 0; axis < data->rank; axis++) {
        if (data->shape[axis] % parameter->shape[axis])
            return NBF_FAIL(error, NBF_INVALID,
                            "axis %d: %" PRId64 " blocks do not divide length %" PRId64, axis,
                            parameter->shape[axis], data->shape[axis]);
        grid->block[axis] = data->shape[axis] / parameter->shape[axis];
    }
    return NBF_OK;
}

static nbf_status affine_grid(const nbf_tensor *parameter, const nbf_tensor *data, int axis,
                              nbf_grid *grid, nbf_error *error) {
    NBF_TRY(nbf_resolve_axis(&axis, data->rank, "axis", error));
    if (parameter->rank == 0) return NBF_OK;
    if (parameter->rank != 1 || parameter->shape[0] != data->shape[axis])
        return NBF_FAIL(error, NBF_INVALID,
                        "shape %s is neither a scalar nor the %" PRId64 " entries of axis %d",
                        NBF_SHAPE_TEXT(parameter), data->shape[axis], axis);
    grid->block[axis] = 1;
    return NBF_OK;
}

static nbf_status attach(grid_fn *make_grid, const nbf_tensor *parameter, const char *name,
                         const nbf_tensor *data, int axis, nbf_grid *grid, nbf_error *error) {
    nbf_tensor array;
    NBF_TRY(nbf_array_accept(parameter, name, &array, error));
    *grid = (nbf_grid){.type = array.type, .data = array.data};
    NBF_TRY_IN(make_grid(&array, data, axis, grid, error), error, "%s", name);
    return NBF_OK;
}

static nbf_status describe(grid_fn *make_grid, const nbf_tensor *data, const nbf_tensor *scale,
                           const nbf_tensor *offset, int axis, nbf_tensor *result,
                           nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(nbf_array_accept(data, "data", &t, error));
    if (nbf_is_float(t.type))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "data is %s: only integer codes take a scale",
                        nbf_type_name(t.type));
    NBF_TRY(attach(make_grid, scale, "scale", &t, axis, &t.scale, error));
    if (offset) {
        NBF_TRY(attach(make_grid, offset, "offset", &t, axis, &t.offset, error));
        t.offset_kind = NBF_OFFSET_SUBTRACTED;
    }
    return nbf_tensor_accept(&t, result, error);
}

nbf_status nbf_from_coreml_blockwise(const nbf_tensor *data, const nbf_tensor *scale,
                                     const nbf_tensor *offset, nbf_tensor *out, nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(describe(blockwise_grid, data, scale, offset, 0, &t, error));
    if (offset && memcmp(t.scale.block, t.offset.block, sizeof t.scale.block) != 0)
        return NBF_FAIL(error, NBF_INVALID, "offset has shape %s, but scale has %s",
                        NBF_SHAPE_TEXT(offset), NBF_SHAPE_TEXT(scale));
    return finish(&t, NBF_COREML_BLOCKWISE, data, out);
}

nbf_status nbf_from_coreml_affine(const nbf_tensor *data, const nbf_tensor *scale,
                                  const nbf_tensor *zero_point, int axis, nbf_tensor *out,
                                  nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(describe(affine_grid, data, scale, zero_point, axis, &t, error));
    return finish(&t, NBF_COREML_AFFINE, data, out);
}

/* Makes `t`, the indices, into the tensor that they stand for. */
static nbf_status attach_lut(nbf_tensor *t, const nbf_tensor *lut, int axis, nbf_error *error) {
    if (!nbf_is_unsigned(t->type))
        return NBF_FAIL(error, NBF_INVALID, "indices are %s, not unsigned", nbf_type_name(t->type));
    if (lut->rank != t->rank + 2 || lut->shape[t->rank] != nbf_code_count(t->type))
        return NBF_FAIL(error, NBF_INVALID,
                        "lut has shape %s, not %d axes of blocks, %d entries and a vector",
                        NBF_SHAPE_TEXT(lut), t->rank, nbf_code_count(t->type));
    nbf_tensor blocks = *lut;
    blocks.rank = t->rank;
    t->table = (nbf_grid){.type = lut->type, .data = lut->data};
    NBF_TRY_IN(blockwise_grid(&blocks, t, 0, &t->table, error), error, "lut");
    const int64_t length = lut->shape[t->rank + 1];
    if (length == 1) return NBF_OK;
    NBF_TRY(nbf_resolve_axis(&axis, t->rank, "vector_axis", error));
    if (length > INT32_MAX || !nbf_multiply_sizes(t->shape[axis], length, &t->shape[axis]))
        return NBF_FAIL(error, NBF_INVALID, "vectors of %" PRId64 " overflow the shape", length);
    t->table.block[axis] *= length;
    t->vector_length = (int)length;
    t->vector_axis = axis;
    return NBF_OK;
}

nbf_status nbf_from_coreml_lut(const nbf_tensor *indices, const nbf_tensor *lut, int vector_axis,
                               nbf_tensor *out, nbf_error *error) {
    nbf_tensor codes, table, t;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_array_accept(indices, "indices", &codes, error));
    NBF_TRY(nbf_array_accept(lut, "lut", &table, error));
    NBF_TRY(attach_lut(&codes, &table, vector_axis, error));
    NBF_TRY(nbf_tensor_accept(&codes, &t, error));
    return finish(&t, NBF_COREML_LUT, indices, out);
}
