#include "layout/coreml_ops.h"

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
