/* Slices and concats in graphs: how they are shown, when they fold, and why not. */
#include "tests/support/files.h"
#include "tests/support/graphs.h"

/* Small whole codes, with a power of two for each block. */
static nbf_tensor blocked(nbf_type type, dense shape, int64_t rows, int64_t columns) {
    nbf_tensor t = dyadic_tensor(type, shape);
    t.offset_kind = NBF_OFFSET_NONE;
    t.offset = (nbf_grid){0};
    t.scale = (nbf_grid){.type = NBF_F32, .block = {rows, columns}};
    float *scales = scratch((size_t)block_count(&t, &t.scale) * sizeof *scales);
    for (int64_t i = 0; i < block_count(&t, &t.scale); i++) scales[i] = ldexpf(1, (int)(i % 5));
    t.scale.data = scales;
    return t;
}

static void they_are_described_and_printed(UNUSED_STATE) {
    new_graph();
    const nbf_value x = input("x", SHAPE(2, 5)), s = slice("s", x, -1, 1, 3);
    const nbf_node cut = describe(s), both = describe(output(concat("c", s, x, -1)));
    assert_true(cut.kind == NBF_NODE_SLICE && cut.axis == 1 && cut.first == 1);
    assert_true(both.kind == NBF_NODE_CONCAT && both.axis == 1 && both.operand_count == 2);
    assert_string_equal(graph_text(NBF_GRAPH_TEXT), "x: [2, 5] = input\n"
                                                    "s: [2, 3] = slice(x) [1, 4) along 1\n"
                                                    "c: [2, 8] = concat(s, x) along 1 -> output\n");
    SAYS(graph_text(NBF_GRAPH_DOT), "n0 -> n2 [label=\" 1\"];");
    assert_string_equal(optimize_exactly(), "");
}

static void malformed_ones_are_refused(UNUSED_STATE) {
    new_graph();
    const nbf_value x = input("x", SHAPE(2, 5)), y = input("y", SHAPE(3, 5));
    nbf_value out = 1;
    REFUSED(nbf_graph_concat(graph, "c", NULL, 2, 0, &out, &error), NBF_INVALID, "values is NULL");
    assert_int_equal(out, 0);
    REFUSED(nbf_graph_concat(graph, "c", NULL, 0, 0, &out, &error), NBF_INVALID, "not 0");
    REFUSED(nbf_graph_concat(graph, "c", &x, 1, 2, &out, &error), NBF_INVALID, "axis 2 is not in");
    REFUSED(nbf_graph_concat(graph, "c", (nbf_value[]){x, y}, 2, 1, &out, &error), NBF_INVALID,
            "node c: operand 1: shape [3, 5] cannot follow [2, 5] along axis 1");
    REFUSED(nbf_graph_slice(graph, "s", x, 1, 4, 2, &out, &error), NBF_INVALID,
            "node s: slice of [2, 5]: first 4 and count 2");
}

typedef enum qkv_form { THEN_TURNED, TURNED_ONCE, EACH_TURNED, STACKED, FORMS } qkv_form;

/* Gives Q, K and V as [8, 4], from a weight of [12, 8]. */
static void split_qkv(nbf_value w, qkv_form form, nbf_value *parts) {
    if (form == TURNED_ONCE) w = transposed(NULL, w);
    if (form == STACKED) w = shape_op(NULL, w, OP(NBF_RESHAPE, 3, 4, 8));
    for (int i = 0; i < 3; i++) {
        if (form == THEN_TURNED) parts[i] = transposed(NULL, slice(NULL, w, 0, 4 * i, 4));
        if (form == TURNED_ONCE) parts[i] = slice(NULL, w, 1, 4 * i, 4);
        if (form == EACH_TURNED) parts[i] = slice(NULL, transposed(NULL, w), 1, 4 * i, 4);
        if (form == STACKED)
            parts[i] =
                transposed(NULL, shape_op(NULL, slice(NULL, w, 0, i, 1), OP(NBF_SQUEEZE, 0)));
    }
}

static void a_fused_weight_is_split(UNUSED_STATE) {
    for (int round = 0; round < 2 * FORMS; round++) {
        in_case("round %d", round);
        new_graph();
        const nbf_tensor t = round < FORMS ? blocked(NBF_I4, SHAPE(12, 8), 1, 4)
                                           : dyadic_tensor(NBF_F16, SHAPE(12, 8));
        const nbf_value x = input("x", SHAPE(2, 8));
        nbf_value parts[3];
        split_qkv(constant("w", t), (qkv_form)(round % FORMS), parts);
        for (int i = 0; i < 3; i++) output(matmul(NULL, x, parts[i], false, false));
        assert_null(strchr(optimize_exactly(), '!'));
        for (int i = 0; i < 3; i++) {
            assert_int_equal(tensor_of(parts[i]).type, t.type);
            assert_true(describe(parts[i]).axis == 0 && describe(parts[i]).first == 0);
        }
    }
}

static void a_weight_is_split_for_all_or_none(UNUSED_STATE) {
    static const char *const reasons[] = {
        "the weight w stays whole for k: scale: the slice [5, 8) of axis 0 would cut the block",
        "the slices of w overlap, and hold more than its 64 values",
        "the weight w is shared",
        "the weight w is shared",
        "the weight w is a graph output",
        "the weight w stays whole for k: scale: blocks would not be rectangular"};
    for (size_t round = 0; round < NBF_COUNT(reasons); round++) {
        new_graph();
        const nbf_value w = constant("w", blocked(NBF_I4, SHAPE(8, 8), 2, 4));
        const nbf_value q = output(slice("q", w, 0, 0, 4));
        if (round == 0) output(slice("k", w, 0, 5, 3));
        if (round == 1) output(slice("k", w, 0, 2, 6));
        if (round == 2) output(magnitude("k", w));
        if (round == 3) output(slice("k", output(transposed(NULL, w)), 1, 4, 4));
        if (round == 4) output(w);
        if (round == 5) output(slice("k", shape_op(NULL, w, OP(NBF_RESHAPE, 64)), 0, 32, 32));
        const char *findings = optimize_exactly();
        SAYS(findings, text_of("!fold-quantized q: %s", reasons[round]));
        assert_int_equal(describe(q).kind, NBF_NODE_SLICE);
    }
}

static void separate_weights_are_fused(UNUSED_STATE) {
    new_graph();
    nbf_tensor gate = blocked(NBF_I8, SHAPE(4, 8), 0, 0), up = gate;
    gate.coreml_op = up.coreml_op = NBF_COREML_AFFINE;
    up.scale.data = &(float){2};
    const nbf_value w = concat("w", constant("gate", gate), constant("up", up), 0);
    output(linear("y", input("x", SHAPE(2, 8)), w, 0));
    const char *findings = optimize_exactly();
    SAYS(findings, "+fold-quantized w: folded a concat of 2 into gate, [4, 8] to [8, 8]; it no "
                   "longer fits constexpr_affine_dequantize");
    assert_int_equal(tensor_of(w).type, NBF_I8);
}

static void concats_decline_with_reasons(UNUSED_STATE) {
    new_graph();
    const dense shape = SHAPE(4, 8);
    const nbf_tensor t = blocked(NBF_I4, shape, 1, 4);
    const nbf_value w = constant("w", t), half = constant(NULL, dyadic_tensor(NBF_F16, shape));
    output(concat("twice", w, w, 0));
    output(concat("live", constant(NULL, t), input("x", shape), 0));
    output(concat("unlike", constant(NULL, t), constant(NULL, blocked(NBF_I8, shape, 1, 4)), 0));
    output(concat("floats", half, constant(NULL, dyadic_tensor(NBF_F32, shape)), 0));
    output(concat("halves", half, half, 1));
    const char *findings = optimize_exactly();
    SAYS(findings, "!fold-quantized twice: the weight w is shared");
    SAYS(findings, "!fold-quantized live: x is not a constant");
    SAYS(findings, "!fold-quantized unlike: piece 1: data is i8, but i4 in piece 0");
    SAYS(findings, "!fold-dense floats: piece 1: data is f32, but f16 in piece 0");
    SAYS(findings, "+fold-dense halves: folded a concat of 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(they_are_described_and_printed), TEST(malformed_ones_are_refused),
        TEST(a_fused_weight_is_split),        TEST(a_weight_is_split_for_all_or_none),
        TEST(separate_weights_are_fused),     TEST(concats_decline_with_reasons)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
