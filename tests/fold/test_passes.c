/* What each pass rewrites, and what it declines and why. */
#include "tests/support/graphs.h"

static nbf_value weight(nbf_type type, int64_t rows, int64_t columns) {
    return constant("w", dyadic_tensor(type, SHAPE(rows, columns)));
}
static nbf_value dense_constant(const char *name, dense shape) {
    return constant(name, dyadic_tensor(NBF_F32, shape));
}

/* Dense f16, Core ML's affine int8 and its blockwise int4: [32, 8] with a scale for each column. */
static nbf_tensor reported_weight(int form) {
    nbf_tensor data = {.type = form == 0   ? NBF_F16
                               : form == 1 ? NBF_I8
                                           : NBF_I4,
                       .rank = 2,
                       .shape = {32, 8}};
    nbf_tensor scale = {.type = NBF_F16, .rank = form, .shape = {form == 1 ? 8 : 1, 8}},
               t = NBF_INIT(nbf_tensor);
    fill_tensor(&data);
    fill_tensor(&scale);
    if (form == 1) OK(nbf_from_coreml_affine(&data, &scale, NULL, 1, &t, &error));
    if (form == 2) OK(nbf_from_coreml_blockwise(&data, &scale, NULL, &t, &error));
    return form ? t : data;
}

static void the_order_of_passes_decides_the_layout(UNUSED_STATE) {
    const nbf_pass old_order[] = {NBF_PASS_FOLD_DENSE, NBF_PASS_TRANSPOSE_FLAG,
                                  NBF_PASS_FOLD_QUANTIZED, NBF_PASS_DEAD_CODE};
    for (int round = 0; round < 6; round++) {
        const bool old = round < 3, mirror = old && round % 3;
        const nbf_tensor t = reported_weight(round % 3), turned = mirrored(&t);
        new_graph();
        const nbf_value x = input("x", SHAPE(1, 32));
        const nbf_value y = output(matmul("y", x, transposed("t", constant("w", t)), false, true));
        OK(nbf_graph_optimize(graph, old ? old_order : NULL, NBF_COUNT(old_order), &error));
        const nbf_tensor result = tensor_of(describe(y).operands[1]);
        assert_string_equal(NBF_SHAPE_TEXT(&result), mirror ? "[32, 8]" : "[8, 32]");
        assert_true(describe(y).transpose_y == !mirror && result.type == t.type);
        assert_same_floats(values_of(&result), values_of(mirror ? &t : &turned), 256);
    }
}

static void what_cannot_fold_still_gets_the_flag(UNUSED_STATE) {
    static const char *const reasons[] = {
        "!fold-quantized t: the weight w is shared",
        "!fold-quantized t: the weight w is a graph output",
        "!fold-quantized t: the parameters of w are computed, by table",
        "+transpose-flag y: took t"};
    for (int round = 0; round < 4; round++) {
        new_graph();
        nbf_tensor t = dyadic_tensor(NBF_I4, SHAPE(6, 4));
        nbf_value w = constant("w", t);
        if (round == 0) output(magnitude("elsewhere", w));
        if (round == 1) output(w);
        if (round == 2)
            OK(nbf_graph_dequantize(
                graph, "w", &t,
                magnitude("table", dense_constant("c", SHAPE(block_count(&t, &t.scale)))), 0, &w,
                &error));
        if (round == 3) w = magnitude("table", w);
        const nbf_value y =
            output(matmul("y", input("x", SHAPE(2, 4)), transposed("t", w), false, false));
        const char *findings = optimize_exactly();
        SAYS(findings, reasons[round]);
        assert_true(describe(y).transpose_y && describe(y).operands[1] == w);
    }
}

static void chains_stop_at_outputs_and_at_what_does_not_fit(UNUSED_STATE) {
    new_graph();
    const nbf_value middle = output(transposed("middle", weight(NBF_U8, 6, 4)));
    const nbf_value last = output(shape_op("last", middle, OP(NBF_EXPAND_DIMS, 0)));
    const nbf_value turned =
        transposed("turned", constant("ragged", random_weight(NBF_I4, 2, 5, 2)));
    output(shape_op("flat", turned, OP(NBF_RESHAPE, 10)));
    nbf_tensor columns = random_weight(NBF_I8, 4, 6, 3);
    columns.scale.block[0] = 0;
    columns.scale.bytes = 0;
    const nbf_value back =
        output(shape_op("back", shape_op("away", constant("columns", columns), OP(NBF_RESHAPE, 24)),
                        OP(NBF_RESHAPE, 2, 2, 6)));
    const char *findings = optimize_exactly();
    SAYS(findings, "!fold-quantized last: the weight middle is a graph output");
    SAYS(findings, "!fold-quantized flat: scale: shape [10] would merge a ragged axis");
    assert_true(describe(middle).kind == NBF_NODE_CONSTANT &&
                describe(last).kind == NBF_NODE_SHAPE_OP);
    assert_true(describe(turned).kind == NBF_NODE_CONSTANT &&
                describe(back).kind == NBF_NODE_CONSTANT);
}

static void the_flag_leaves_the_transpose_to_its_other_users(UNUSED_STATE) {
    new_graph();
    const nbf_value x = input("x", SHAPE(2, 3, 4)),
                    t = output(shape_op("t", x, OP(NBF_TRANSPOSE, 0, 2, 1)));
    const nbf_value y = output(matmul("y", t, t, true, false));
    output(matmul("z", shape_op("far", x, OP(NBF_TRANSPOSE, 1, 0, 2)), input("v", SHAPE(4)), false,
                  false));
    const char *findings = optimize_exactly();
    SAYS(findings, "!transpose-flag z: far does not swap just the last two axes");
    assert_true(!describe(y).transpose_x && describe(y).transpose_y &&
                describe(y).operands[0] == x);
    assert_memory_equal(describe(t).op_args, ((int64_t[]){0, 2, 1}), 3 * sizeof(int64_t));
}

static void quantized_weights_fuse_and_keep_their_codes(UNUSED_STATE) {
    for (int round = 0; round < 640; round++) {
        new_graph();
        const bool transpose_x = round & 1, transpose_y = round & 2, bias_first = round & 4,
                   subtract = round & 8;
        const dense shape = transpose_y ? SHAPE(5, 4) : SHAPE(4, 5);
        const nbf_tensor t =
            round < 96 ? dyadic_tensor(PICK(code_types), shape) : dyadic_compact(shape);
        if (t.type == NBF_I4) set_element(t.type, (void *)t.data, 0, -8);
        if (t.offset.type == NBF_I8) set_element(NBF_I8, (void *)t.offset.data, 0, -128);
        const nbf_value x = input("x", transpose_x ? SHAPE(2, 4, 3) : SHAPE(2, 3, 4));
        const nbf_value product = matmul("product", x, constant("w", t), transpose_x, transpose_y);
        const nbf_value b = dense_constant("b", round & 16 ? SHAPE(1, 1, 5) : SHAPE(5));
        const nbf_value y =
            output((subtract ? sub : add)("y", bias_first ? b : product, bias_first ? product : b));
        optimize_exactly();
        assert_int_equal(describe(y).kind, NBF_NODE_LINEAR);
        const nbf_tensor fused = tensor_of(describe(y).operands[1]);
        assert_int_equal(fused.type, t.type);
        assert_true(!t.super_scale.type || fused.scale.type == t.scale.type);
        if (transpose_y) assert_ptr_equal(fused.data, t.data);
    }
}

static void computed_scales_apply_to_tables_and_second_levels(UNUSED_STATE) {
    for (int round = 0; round < 100; round++) {
        nbf_tensor t = dyadic_compact(SHAPE(6, 4));
        if (!t.scale.type) continue;
        const nbf_tensor scales = dyadic_tensor(NBF_F32, SHAPE(block_count(&t, &t.scale)));
        new_graph();
        nbf_value w = 0;
        OK(nbf_graph_dequantize(graph, "w", &t, constant("s", scales), 0, &w, &error));
        output(w);
        t.scale.type = NBF_F32;
        t.scale.data = scales.data;
        assert_same_floats(run_graph(false).values, values_of(&t), 24);
    }
}

static void bias_fusions_decline_with_reasons(UNUSED_STATE) {
    const struct {
        int64_t n;
        dense bias;
        bool product_is_output;
        const char *reason;
    } cases[] = {
        {3, SHAPE(3), true, "the product p is a graph output"},
        {3, SHAPE(1, 1, 3), false, "the constant [1, 1, 3] would raise the rank"},
        {3, SHAPE(3, 1), false, "the constant [3, 1] is not one value for each of 3"},
        {3, SHAPE(1), false, "the constant [1] is not one value"},
        {1, {0}, false, "the constant [] is not one value"},
    };
    for (size_t i = 0; i < 2 * NBF_COUNT(cases); i++) {
        new_graph();
        const nbf_value x = input("x", SHAPE(3, 4)), w = weight(NBF_F16, cases[i / 2].n, 4);
        const nbf_value product = i % 2 ? linear("p", x, w, 0) : matmul("p", x, w, false, true);
        if (cases[i / 2].product_is_output) output(product);
        const nbf_value y = output(add("y", product, dense_constant("b", cases[i / 2].bias)));
        const char *findings = optimize_exactly();
        SAYS(findings, cases[i / 2].reason);
        assert_int_equal(describe(y).kind, NBF_NODE_ADD);
    }
    new_graph();
    const nbf_value x = input("x", SHAPE(4, 4)), w = weight(NBF_I8, 4, 4),
                    b = dense_constant("b", SHAPE(4));
    output(add("left", matmul("p", w, x, false, false), b));
    output(sub("shared", b, matmul("q", x, w, false, true)));
    output(sub("computed", b, linear("r", x, x, 0)));
    const char *findings = optimize_exactly();
    SAYS(findings, "!matmul-bias left: the constant w is on the left");
    SAYS(findings, "!matmul-bias shared: the weight w would have to change, and is shared");
    SAYS(findings, "!linear-bias computed: the weight x is not a constant");
}

static void linears_absorb_a_series_of_constants(UNUSED_STATE) {
    new_graph();
    const nbf_value w = output(weight(NBF_U4, 3, 4)), c = dense_constant("c", SHAPE(1, 3));
    const nbf_value first =
        linear("first", input("x", SHAPE(2, 4)), w, dense_constant("b", SHAPE(3)));
    const nbf_value y = output(add("y", c, sub("flipped", c, sub("less", first, c))));
    const char *findings = optimize_exactly();
    SAYS(findings, "+linear-bias flipped: fused less and c into a linear, negating the weight");
    assert_int_equal(describe(y).kind, NBF_NODE_LINEAR);
    assert_int_equal(describe(describe(y).operands[0]).kind, NBF_NODE_INPUT);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_order_of_passes_decides_the_layout),
                                       TEST(what_cannot_fold_still_gets_the_flag),
                                       TEST(chains_stop_at_outputs_and_at_what_does_not_fit),
                                       TEST(the_flag_leaves_the_transpose_to_its_other_users),
                                       TEST(quantized_weights_fuse_and_keep_their_codes),
                                       TEST(computed_scales_apply_to_tables_and_second_levels),
                                       TEST(bias_fusions_decline_with_reasons),
                                       TEST(linears_absorb_a_series_of_constants)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
