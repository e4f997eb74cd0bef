/* Folds against coremltools, and blocked dequantization against ONNX Runtime. */
#include "tests/support/golden.h"
#include "tests/support/shapes.h"

/* The vectors hold 4-bit values a byte each. */
static nbf_tensor with_type(nbf_tensor array, nbf_type type) {
    if (!array.data || nbf_type_bits(type) != 4) return array;
    array.bytes = byte_count(type, element_count(&array));
    void *stream = scratch(array.bytes);
    for (int64_t i = 0; i < element_count(&array); i++)
        set_element(type, stream, i, get_element(array.type, array.data, i));
    array.type = type;
    array.data = stream;
    return array;
}

static nbf_tensor core_ml_constant(const golden *g) {
    const nbf_tensor data = with_type(golden_field(g, "data"), golden_type(g, "dtype"));
    const nbf_tensor offset = with_type(golden_field(g, "offset"), golden_type(g, "offset_dtype"));
    const nbf_tensor scale = golden_field(g, "scale"), packed = golden_field(g, "packed");
    if (packed.data) assert_memory_equal(data.data, packed.data, packed.bytes);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    if (strcmp(golden_text(g, "kind"), "affine") == 0)
        OK(nbf_from_coreml_affine(&data, &scale, &offset, (int)golden_number(g, "axis"), &t,
                                  &error));
    else
        OK(nbf_from_coreml_blockwise(&data, &scale, offset.data ? &offset : NULL, &t, &error));
    return t;
}

static void coreml_fold(UNUSED_STATE) {
    for (golden g = open_golden("coreml_fold"); next_case(&g);) {
        const nbf_tensor t = core_ml_constant(&g), expected = golden_field(&g, "expected_f32");
        nbf_shape_op ops[8];
        nbf_tensor folded = NBF_INIT(nbf_tensor);
        const nbf_status status =
            nbf_fold(&t, ops, parse_ops(golden_text(&g, "ops"), ops), &folded, &error);
        if (!golden_number(&g, "fits")) {
            REFUSED(status, NBF_DECLINED, "rectangular");
            continue;
        }
        OK(status);
        assert_int_equal(folded.type, t.type);
        assert_int_not_equal(t.coreml_op, NBF_COREML_NONE);
        assert_true(folded.coreml_op == t.coreml_op || t.coreml_op == NBF_COREML_AFFINE);
        assert_string_equal(NBF_SHAPE_TEXT(&folded), NBF_SHAPE_TEXT(&expected));
        int64_t grid[NBF_MAX_RANK];
        const nbf_grid *finer =
            block_count(&t, &t.offset) > block_count(&t, &t.scale) ? &folded.offset : &folded.scale;
        for (int axis = golden_list(&g, "out_grid", grid); axis-- > 0;)
            assert_int_equal(grid[axis] * finer->block[axis], folded.shape[axis]);
        assert_same_floats(dequantized(&folded), expected.data, element_count(&t));
        nbf_tensor_release(&folded);
    }
}

static void onnx_dequant(UNUSED_STATE) {
    for (golden g = open_golden("onnx_dequant"); next_case(&g);) {
        const nbf_tensor x = golden_field(&g, "x"), scale = golden_field(&g, "scale"),
                         zero = golden_field(&g, "zero_point");
        nbf_tensor t = {.size = sizeof t,
                        .type = golden_type(&g, "dtype"),
                        .data = x.data,
                        .bytes = x.bytes,
                        .scale = {.type = scale.type, .data = scale.data, .bytes = scale.bytes}};
        t.rank = golden_list(&g, "shape", t.shape);
        const int64_t blocked = (golden_number(&g, "axis") + t.rank) % t.rank;
        for (int axis = 0; axis < t.rank; axis++)
            t.scale.block[axis] = t.offset.block[axis] =
                axis == blocked ? golden_number(&g, "block_size") : 1;
        t.offset.type = t.type;
        t.offset.data = zero.data;
        t.offset_kind = zero.data ? NBF_OFFSET_SUBTRACTED : NBF_OFFSET_NONE;
        assert_same_floats(dequantized(&t), golden_field(&g, "Y").data, element_count(&t));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(coreml_fold), TEST(onnx_dequant)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
