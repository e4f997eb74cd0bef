/* Core ML's palettes against coremltools, and which tensors fit each of its ops. */
#include "tests/support/golden.h"
#include "tests/support/graphs.h"

static nbf_tensor palette_of(const golden *g) {
    const nbf_tensor packed = golden_field(g, "packed"), lut = golden_field(g, "lut");
    nbf_tensor indices = {.size = sizeof indices,
                          .type = unsigned_types[golden_number(g, "bits") - 1],
                          .data = packed.data,
                          .bytes = packed.bytes},
               t = NBF_INIT(nbf_tensor);
    indices.rank = golden_list(g, "shape", indices.shape);
    OK(nbf_from_coreml_lut(&indices, &lut, (int)golden_number(g, "vector_axis"), &t, &error));
    assert_int_equal(t.coreml_op, NBF_COREML_LUT);
    return t;
}

/* Its buffers are those of an op that coremltools evaluates to the expected values. */
static void assert_folded(const golden *g, const nbf_tensor *t) {
    const nbf_tensor expected = golden_field(g, "expected"), packed = golden_field(g, "out_packed"),
                     lut = golden_field(g, "out_lut");
    assert_string_equal(NBF_SHAPE_TEXT(t), NBF_SHAPE_TEXT(&expected));
    assert_same_floats(dequantized(t), values_of(&expected), element_count(t));
    assert_true(t->bytes == packed.bytes && t->table.bytes == lut.bytes &&
                t->table.type == lut.type);
    assert_memory_equal(t->data, packed.data, packed.bytes);
    assert_memory_equal(t->table.data, lut.data, lut.bytes);
    for (int axis = 0; axis < t->rank; axis++)
        assert_int_equal(t->table.block[axis] * lut.shape[axis], t->shape[axis]);
    assert_int_equal(t->vector_axis, golden_number(g, "out_axis"));
    assert_int_equal(t->coreml_op, NBF_COREML_LUT);
}

static void palettes_fold_as_coremltools_evaluates_them(UNUSED_STATE) {
    for (golden g = open_optional_golden("coreml_lut"); next_case(&g);) {
        const nbf_tensor t = palette_of(&g);
        nbf_shape_op ops[8];
        nbf_tensor folded = NBF_INIT(nbf_tensor);
        const nbf_status status =
            nbf_fold(&t, ops, parse_ops(golden_text(&g, "ops"), ops), &folded, &error);
        if (!golden_number(&g, "fits")) {
            REFUSED(status, NBF_DECLINED, "would not be");
            continue;
        }
        OK(status);
        assert_folded(&g, &folded);
        nbf_tensor_release(&folded);
    }
}

static void the_pass_folds_them_too(UNUSED_STATE) {
    for (golden g = open_optional_golden("coreml_lut"); next_case(&g);) {
        const nbf_tensor expected = golden_field(&g, "expected");
        nbf_shape_op ops[8];
        new_graph();
        nbf_value value = constant("w", palette_of(&g));
        for (size_t i = 0, count = parse_ops(golden_text(&g, "ops"), ops); i < count; i++)
            value = shape_op(NULL, value, ops[i]);
        output(value);
        const char *findings = optimize_exactly();
        assert_null(strstr(findings, "no longer fits"));
        assert_same_floats(run_graph(false).values, values_of(&expected), element_count(&expected));
        if (golden_number(&g, "fits")) {
            const nbf_tensor folded = tensor_of(value);
            assert_folded(&g, &folded);
        } else {
            SAYS(findings, "would not be");
        }
    }
}

static nbf_tensor array(nbf_type type, dense shape) {
    nbf_tensor t = {.type = type, .rank = shape.rank};
    memcpy(t.shape, shape.shape, sizeof t.shape);
    fill_tensor(&t);
    return t;
}

static nbf_status from_lut(nbf_tensor indices, nbf_tensor lut, int axis, nbf_coreml_op expected) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    const nbf_status status = nbf_from_coreml_lut(&indices, &lut, axis, &t, &error);
    assert_int_equal(t.coreml_op, expected);
    assert_int_equal(!t.data, status != NBF_OK);
    return status;
}

static void bad_palettes_are_named(UNUSED_STATE) {
    const nbf_tensor u2 = array(NBF_U2, SHAPE(4, 6)), lut = array(NBF_F16, SHAPE(2, 1, 4, 2));
    OK(from_lut(u2, array(NBF_F16, SHAPE(2, 1, 4, 1)), 99, NBF_COREML_LUT));
    OK(from_lut(u2, array(NBF_BF16, SHAPE(2, 1, 4, 1)), 0, NBF_COREML_NONE));
    OK(from_lut(array(NBF_U5, SHAPE(9)), array(NBF_F16, SHAPE(1, 32, 1)), 0, NBF_COREML_NONE));
    REFUSED(from_lut(u2, lut, -3, 0), NBF_INVALID, "vector_axis -3 is not in [-2, 2)");
    REFUSED(from_lut(array(NBF_I2, SHAPE(4, 6)), lut, 0, 0), NBF_INVALID, "indices are i2");
    REFUSED(from_lut(array(NBF_U3, SHAPE(4, 6)), lut, 0, 0), NBF_INVALID, "8 entries");
    REFUSED(from_lut(array(NBF_U2, SHAPE(24)), lut, 0, 0), NBF_INVALID, "shape [2, 1, 4, 2]");
    REFUSED(from_lut(array(NBF_U2, SHAPE(5, 6)), lut, 0, 0), NBF_INVALID,
            "2 blocks do not divide length 5");
    REFUSED(from_lut(u2, array(NBF_U4, SHAPE(1, 1, 4, 1)), 0, 0), NBF_INVALID, "table is u4");
    REFUSED(from_lut(random_weight(NBF_U2, 4, 6, 0), lut, 0, 0), NBF_INVALID, "plain array");
    nbf_tensor huge = lut;
    huge.shape[3] = (int64_t)1 << 31;
    huge.bytes = 0;
    REFUSED(from_lut(u2, huge, 0, 0), NBF_INVALID, "overflow");
}

#define MISFITS(op, change, words) \
    do { \
        nbf_tensor t = good; \
        change; \
        fill_tensor(&t); \
        REFUSED(nbf_coreml_check(&t, op, &error), NBF_DECLINED, words); \
    } while (0)

static void what_does_not_fit_says_why(UNUSED_STATE) {
    nbf_tensor good = random_weight(NBF_I8, 4, 6, 0);
    add_offsets(&good, NBF_OFFSET_SUBTRACTED, NBF_I8);
    for (nbf_coreml_op op = NBF_COREML_AFFINE; op <= NBF_COREML_BLOCKWISE; op++) {
        OK(nbf_coreml_check(&good, op, &error));
        MISFITS(op, t.type = NBF_I6, "no data of type i6");
        MISFITS(op, t.scale.type = NBF_BF16, "no scale of type bf16");
        MISFITS(op, t.offset.type = NBF_I4, "no offset of type i4");
        MISFITS(op, t.super_scale.type = NBF_F16, "no super_scale");
        MISFITS(op, t.offset_kind = NBF_OFFSET_ADDED, "no added offset");
        MISFITS(op, add_order(&t, 1), "no order");
        MISFITS(op, t.scale.block[1] = 4, "the last block of axis 1 is short");
    }
    MISFITS(NBF_COREML_AFFINE, t.type = NBF_I4, "constexpr_affine_dequantize: it takes no data");
    MISFITS(NBF_COREML_AFFINE, t.offset.type = NBF_F16, "no offset of type f16");
    MISFITS(NBF_COREML_AFFINE, t.scale.block[0] = 2, "scale has blocks of [2, 6]");
    MISFITS(NBF_COREML_AFFINE, (t.offset.block[0] = 0, t.offset.block[1] = 1), "of one axis");
    MISFITS(NBF_COREML_BLOCKWISE, t.offset.type = NBF_U8, "no offset of type u8");
    MISFITS(NBF_COREML_BLOCKWISE, t.offset.block[0] = 0, "the blocks of its scale");
    MISFITS(NBF_COREML_BLOCKWISE, (t.type = t.offset.type = NBF_U8, t.table.type = NBF_F16),
            "no table");
    MISFITS(NBF_COREML_LUT, (t.type = NBF_U2, t.table.type = NBF_F16), "no scale");
    REFUSED(nbf_coreml_check(&good, NBF_COREML_NONE, &error), NBF_INVALID, "0 is not a Core ML op");
    REFUSED(nbf_coreml_check(&good, (nbf_coreml_op)4, &error), NBF_INVALID, "4 is not");
}

/* `words` is NULL if the result still fits. */
static void check_fold(nbf_tensor t, nbf_shape_op op, const char *words) {
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    assert_int_not_equal(t.coreml_op, NBF_COREML_NONE);
    OK(nbf_fold(&t, &op, 1, &folded, &error));
    folded = into_scratch(&folded);
    assert_int_equal(folded.coreml_op, words ? NBF_COREML_NONE : t.coreml_op);
    REFUSED(nbf_coreml_check(&folded, t.coreml_op, &error), words ? NBF_DECLINED : NBF_OK,
            words ? words : "");
    new_graph();
    const nbf_value y = output(shape_op("y", constant("w", t), op));
    const char *findings = optimize_exactly();
    assert_int_equal(tensor_of(y).coreml_op, folded.coreml_op);
    assert_int_equal(!strstr(findings, "; it no longer fits constexpr_"), !words);
    if (words) SAYS(findings, words);
}

static void a_fold_says_when_it_leaves_its_op(UNUSED_STATE) {
    const nbf_tensor data = array(NBF_U8, SHAPE(4, 6)), channels = array(NBF_F16, SHAPE(4)),
                     blocks = array(NBF_F32, SHAPE(4, 2)),
                     lut = array(NBF_F16, SHAPE(2, 1, 256, 1));
    nbf_tensor affine = NBF_INIT(nbf_tensor), blockwise = affine, palette = affine;
    OK(nbf_from_coreml_affine(&data, &channels, NULL, 0, &affine, &error));
    OK(nbf_from_coreml_blockwise(&data, &blocks, NULL, &blockwise, &error));
    OK(nbf_from_coreml_lut(&data, &lut, 0, &palette, &error));
    check_fold(affine, OP(NBF_TRANSPOSE, 1, 0), NULL);
    check_fold(affine, OP(NBF_RESHAPE, 4, 2, 3), NULL);
    check_fold(affine, OP(NBF_RESHAPE, 2, 2, 6), "of one axis");
    check_fold(affine, OP(NBF_RESHAPE, 24), "blocks of [6]");
    check_fold(blockwise, OP(NBF_RESHAPE, 24), NULL);
    check_fold(blockwise, OP(NBF_EXPAND_DIMS, 0, 1, 2, 3), "rank 6");
    check_fold(palette, OP(NBF_EXPAND_DIMS, 0, 1, 2), NULL);
    check_fold(palette, OP(NBF_EXPAND_DIMS, 0, 1, 2, 3), "rank 6");
}

/* A palette of integers becomes one of f32, which the op takes too. */
static void a_negated_palette_still_fits(UNUSED_STATE) {
    const nbf_type types[] = {NBF_I8, NBF_U8, NBF_F16, NBF_F32};
    for (size_t i = 0; i < NBF_COUNT(types); i++) {
        const nbf_tensor indices = array(NBF_U3, SHAPE(4, 3)),
                         lut = array(types[i], SHAPE(2, 1, 8, 2));
        nbf_tensor t = NBF_INIT(nbf_tensor);
        OK(nbf_from_coreml_lut(&indices, &lut, -1, &t, &error));
        new_graph();
        const nbf_value product =
            matmul(NULL, input("x", SHAPE(2, 4)), constant("w", t), false, false);
        const nbf_value y = output(sub("y", constant("b", array(NBF_F32, SHAPE(6))), product));
        OK(nbf_graph_optimize(graph, NULL, 0, &error));
        const nbf_tensor fused = tensor_of(describe(y).operands[1]), turned = mirrored(&t);
        assert_int_equal(fused.coreml_op, NBF_COREML_LUT);
        OK(nbf_coreml_check(&fused, NBF_COREML_LUT, &error));
        float *expected = values_of(&turned);
        for (int at = 0; at < 24; at++) expected[at] = -expected[at];
        assert_same_floats(values_of(&fused), expected, 24);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(palettes_fold_as_coremltools_evaluates_them),
                                       TEST(the_pass_folds_them_too),
                                       TEST(bad_palettes_are_named),
                                       TEST(what_does_not_fit_says_why),
                                       TEST(a_fold_says_when_it_leaves_its_op),
                                       TEST(a_negated_palette_still_fits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
