/* Core ML's compressed constants: from each op's inputs to a tensor, and whether one fits again. */
#include "layout/formats/coreml.h"

enum { MOST_RANK = 5 };

typedef struct op_rules {
    const char *name;
    nbf_type codes[7], values[5], offsets[4]; /* values: of the scale or the table; 0 ends each */
} op_rules;

static const op_rules ops[] = {
    [NBF_COREML_AFFINE] = {"constexpr_affine_dequantize",
                           {NBF_I8, NBF_U8},
                           {NBF_F16, NBF_F32},
                           {NBF_I8, NBF_U8, NBF_F32}},
    [NBF_COREML_BLOCKWISE] = {"constexpr_blockwise_shift_scale",
                              {NBF_I4, NBF_U4, NBF_I8, NBF_U8},
                              {NBF_F16, NBF_F32},
                              {NBF_F16, NBF_F32}},
    [NBF_COREML_LUT] = {"constexpr_lut_to_dense",
                        {NBF_U1, NBF_U2, NBF_U3, NBF_U4, NBF_U6, NBF_U8},
                        {NBF_I8, NBF_U8, NBF_F16, NBF_F32},
                        {0}},
};

static bool is_among(nbf_type type, const nbf_type *types) {
    while (*types && *types != type) types++;
    return *types != NBF_TYPE_DEFAULT;
}

static bool takes(nbf_coreml_op op, const nbf_tensor *t, nbf_part part) {
    const nbf_type type = nbf_part_type(t, part);
    if (part == NBF_CODES) return is_among(type, ops[op].codes);
    if (part == (op == NBF_COREML_LUT ? NBF_TABLE : NBF_SCALES))
        return is_among(type, ops[op].values);
    return part == NBF_OFFSETS &&
           (is_among(type, ops[op].offsets) || (op == NBF_COREML_BLOCKWISE && type == t->type));
}

static nbf_status fit_parts(const nbf_tensor *t, nbf_coreml_op op, nbf_error *error) {
    for (nbf_part part = NBF_CODES; part < NBF_ORDER; part++) {
        const nbf_type type = nbf_part_type(t, part);
        if (!type) continue;
        if (!takes(op, t, part))
            return NBF_FAIL(error, NBF_DECLINED, "it takes no %s of type %s", nbf_parts[part].name,
                            nbf_type_name(type));
        for (int axis = 0; part != NBF_CODES && axis < t->rank; axis++)
            if (t->shape[axis] % nbf_grid_of(t, part)->block[axis])
                return NBF_FAIL(error, NBF_DECLINED, "the last block of axis %d is short", axis);
    }
    return NBF_OK;
}

/* The scale and the zero point are each one value, or one for each index of the same axis. */
static nbf_status fit_one_axis(const nbf_tensor *t, nbf_error *error) {
    int varying = -1;
    for (nbf_part part = NBF_SCALES; part <= NBF_OFFSETS; part++) {
        const nbf_grid *grid = nbf_grid_of(t, part);
        for (int axis = 0; grid->type && axis < t->rank; axis++) {
            if (grid->block[axis] == t->shape[axis]) continue;
            if (grid->block[axis] > 1 || (varying >= 0 && varying != axis))
                return NBF_FAIL(error, NBF_DECLINED,
                                "the %s has blocks of %s in shape %s, not one value for each index "
                                "of one axis",
                                nbf_parts[part].name, nbf_format_list(grid->block, t->rank).text,
                                NBF_SHAPE_TEXT(t));
            varying = axis;
        }
    }
    return NBF_OK;
}

static nbf_status fit(const nbf_tensor *t, nbf_coreml_op op, nbf_error *error) {
    if (t->rank > MOST_RANK)
        return NBF_FAIL(error, NBF_DECLINED, "rank %d is more than Core ML's %d", t->rank,
                        MOST_RANK);
    if (t->order || t->offset_kind == NBF_OFFSET_ADDED)
        return NBF_FAIL(error, NBF_DECLINED, "it has no added offset and no order");
    NBF_TRY(fit_parts(t, op, error));
    if (op == NBF_COREML_AFFINE) return fit_one_axis(t, error);
    if (t->offset.type && memcmp(t->scale.block, t->offset.block, sizeof t->scale.block) != 0)
        return NBF_FAIL(error, NBF_DECLINED, "its offset must have the blocks of its scale");
    return NBF_OK;
}

nbf_status nbf_coreml_fits(const nbf_tensor *t, nbf_coreml_op op, nbf_error *error) {
    if ((size_t)op >= NBF_COUNT(ops) || !ops[op].name)
        return NBF_FAIL(error, NBF_INVALID, "%d is not a Core ML op", (int)op);
    NBF_TRY_IN(fit(t, op, error), error, "%s", ops[op].name);
    return NBF_OK;
}

nbf_status nbf_coreml_check(const nbf_tensor *tensor, nbf_coreml_op op, nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(nbf_tensor_accept(tensor, &t, error));
    return nbf_coreml_fits(&t, op, error);
}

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
