/* What converters' graphs need: unknown lengths, casts, repeated transposes and orientation. */
#include "tests/support/graphs.h"

#define ANY NBF_UNKNOWN_LENGTH

static nbf_value weight(int64_t rows, int64_t columns) {
    return constant("w", dyadic_tensor(NBF_I4, SHAPE(rows, columns)));
}

static nbf_value open_input(dense shape) {
    nbf_value value = 0;
    OK(nbf_graph_input(graph, "x", shape.rank, shape.shape, &value, &error));
    return value;
}

static void has_shape(nbf_value value, const char *expected) {
    const nbf_node node = describe(value);
    assert_string_equal(NBF_SHAPE_TEXT(&node), expected);
}

static nbf_value operand(nbf_value value, size_t index) { return describe(value).operands[index]; }

static nbf_value onnx_reshape(nbf_value x, nbf_shape_op op) {
    op.dialect = NBF_DIALECT_ONNX;
    return shape_op(NULL, x, op);
}

static void unknown_lengths_pass_on(UNUSED_STATE) {
    new_graph();
    const nbf_value x = open_input(SHAPE(ANY, ANY, 8)), all = open_input(SHAPE(ANY, ANY));
    has_shape(matmul(NULL, x, weight(8, 4), false, false), "[?, ?, 4]");
    has_shape(matmul(NULL, all, weight(8, 4), true, true), "[?, 8]");
    has_shape(linear(NULL, all, weight(3, 5), open_input(SHAPE(ANY))), "[?, 3]");
    has_shape(add(NULL, x, open_input(SHAPE(5, 1, ANY))), "[5, ?, 8]");
    has_shape(sub(NULL, open_input(SHAPE(5, 1, ANY)), x), "[5, ?, 8]");
    has_shape(shape_op(NULL, x, OP(NBF_TRANSPOSE, 2, 0, 1)), "[8, ?, ?]");
    has_shape(shape_op(NULL, x, OP(NBF_SQUEEZE, 1)), "[?, 8]");
    has_shape(shape_op(NULL, x, OP(NBF_EXPAND_DIMS, 1)), "[?, 1, ?, 8]");
    has_shape(shape_op(NULL, x, OP(NBF_RESHAPE, -1, 2, 4)), "[?, 2, 4]");
    has_shape(shape_op(NULL, x, OP(NBF_RESHAPE, 6, 8)), "[6, 8]");
    has_shape(onnx_reshape(x, OP(NBF_RESHAPE, 0, 0, 2, -1)), "[?, ?, 2, 4]");
    has_shape(onnx_reshape(x, OP(NBF_RESHAPE, 0, -1)), "[?, ?]");
    has_shape(slice(NULL, x, 1, 7, 2), "[?, 2, 8]");
    has_shape(concat(NULL, x, open_input(SHAPE(3, 2, ANY)), 1), "[3, ?, 8]");
    has_shape(concat(NULL, x, x, 2), "[?, ?, 16]");
    has_shape(cast(NULL, x, NBF_F16), "[?, ?, 8]");
}

static void known_lengths_are_still_checked(UNUSED_STATE) {
    new_graph();
    nbf_value x = open_input(SHAPE(ANY, 8)), y = 0;
    REFUSED(nbf_graph_matmul(graph, "y", x, weight(4, 8), false, false, &y, &error), NBF_INVALID,
            "matmul of [?, 8] and [4, 8]");
    REFUSED(nbf_graph_input(graph, "y", 1, (int64_t[]){-1}, &y, &error), NBF_INVALID,
            "less than 1");
    REFUSED(nbf_graph_slice(graph, "y", x, 0, -1, 1, &y, &error), NBF_INVALID, "the ? indices");
    nbf_shape_op op = OP(NBF_RESHAPE, 0, 3, -1);
    op.dialect = NBF_DIALECT_ONNX;
    REFUSED(nbf_graph_shape_op(graph, "y", x, &op, &y, &error), NBF_INVALID, "do not fill");
    op = (nbf_shape_op){.size = sizeof op, .kind = NBF_SQUEEZE_ALL};
    REFUSED(nbf_graph_shape_op(graph, "y", x, &op, &y, &error), NBF_UNSUPPORTED, "rank unknown");
    REFUSED(nbf_graph_cast(graph, "y", x, NBF_I8, &y, &error), NBF_UNSUPPORTED, "not to i8");
    REFUSED(nbf_graph_cast(graph, "y", x, 0, &y, &error), NBF_INVALID, "0 is not a type");
    const nbf_tensor t = dyadic_tensor(NBF_I4, SHAPE(4, 8));
    REFUSED(nbf_graph_dequantize(graph, "y", &t, x, 0, &y, &error), NBF_INVALID, "shape [?, 8]");
}

static void an_open_graph_is_optimized_but_not_run(UNUSED_STATE) {
    new_graph();
    const nbf_value x = open_input(SHAPE(ANY, 8, ANY));
    const nbf_value product = matmul("p", x, transposed("t", weight(4, 8)), true, false);
    const nbf_value y = output(sub("y", constant("b", dyadic_tensor(NBF_F32, SHAPE(4))), product));
    OK(nbf_graph_optimize(graph, NULL, 0, &error));
    SAYS(graph_text(NBF_GRAPH_TEXT), "y: [?, ?, 4] = linear(y.x, y.weight, b)");
    has_shape(operand(y, 0), "[?, ?, 8]");
    nbf_executor *e = NULL;
    REFUSED(nbf_executor_create(graph, NULL, &e, &error), NBF_UNSUPPORTED,
            "node x: an executor needs every length of [?, 8, ?]");
}

static void a_cast_rounds(UNUSED_STATE) {
    new_graph();
    dense x = SHAPE(1200);
    x.values = scratch(1200 * sizeof(float));
    for (int i = 0; i < 1200; i++) x.values[i] = (float)(2048 + i) + 0.5f;
    output(cast("y", input("x", x), NBF_F16));
    const float *y = run_graph(false).values;
    for (int i = 0; i < 1200; i++) assert_true(y[i] == (float)(2048 + i + i % 2));
}

static void shape_ops_fold_through_casts(UNUSED_STATE) {
    for (int round = 0; round < 2; round++) {
        new_graph();
        nbf_tensor t = dyadic_tensor(round ? NBF_F32 : NBF_I8, SHAPE(6, 4));
        fill_tensor(&t); /* so that the casts, and their order, change the values */
        nbf_value y = transposed("t", cast("half", constant("w", t), NBF_F16));
        y = output(shape_op("y", cast("brain", y, NBF_BF16), OP(NBF_EXPAND_DIMS, 0)));
        const char *findings = optimize_exactly();
        SAYS(findings, "y: folded 2 shape ops into w, [6, 4] to [1, 4, 6]");
        assert_true(describe(y).type == NBF_BF16 && describe(operand(y, 0)).type == NBF_F16);
        assert_int_equal(tensor_of(operand(operand(y, 0), 0)).type, t.type);
        SAYS(graph_text(NBF_GRAPH_TEXT), "y: [1, 4, 6] = cast(half) to bf16");
    }
}

static void what_stays_behind_a_cast_has_a_reason(UNUSED_STATE) {
    static const char *const reasons[] = {
        "!fold-quantized y: the weight w is shared",
        "!fold-quantized y: half, a cast of the weight w, is shared",
        "!fold-quantized y: a slice does not fold through the cast full"};
    for (int round = 0; round < 3; round++) {
        new_graph();
        const nbf_value w = weight(6, 4), half = cast("half", w, NBF_F16);
        const nbf_value full = cast("full", half, NBF_F32);
        if (round < 2) output(magnitude("elsewhere", round ? half : w));
        output(round < 2 ? transposed("y", full) : slice("y", full, 0, 0, 2));
        const char *findings = optimize_exactly();
        SAYS(findings, reasons[round]);
    }
}

static void identical_transposes_fold_as_one(UNUSED_STATE) {
    for (int casts = 0; casts < 2; casts++) {
        new_graph();
        const nbf_value w = weight(6, 4), x = input("x", SHAPE(2, 4));
        nbf_value y[3];
        for (int i = 0; i < 3; i++) {
            const nbf_value t = transposed("t", casts ? cast("c", w, NBF_F16) : w);
            y[i] = output(matmul("y", x, t, false, false));
        }
        const char *findings = optimize_exactly();
        SAYS(findings, "+merge-duplicates t: gave the users of this transpose to t");
        assert_true(operand(y[0], 1) == operand(y[2], 1) && !describe(y[2]).transpose_y);
        const nbf_value folded = casts ? operand(operand(y[1], 1), 0) : operand(y[1], 1);
        assert_int_equal(tensor_of(folded).shape[0], 4);
    }
}

static void different_ops_are_not_merged(UNUSED_STATE) {
    new_graph();
    const nbf_value w = weight(4, 4), other = weight(4, 4);
    const nbf_value values[] = {transposed("a", w),
                                transposed("b", other),
                                shape_op("c", w, OP(NBF_TRANSPOSE, 0, 1)),
                                shape_op("d", w, OP(NBF_EXPAND_DIMS, 0, 1)),
                                cast("e", w, NBF_F16),
                                cast("f", w, NBF_BF16)};
    for (size_t i = 0; i < NBF_COUNT(values); i++) output(magnitude(NULL, values[i]));
    assert_null(strstr(optimize_exactly(), "merge-duplicates"));
}

static void linears_keep_sharing_a_weight_as_it_lies(UNUSED_STATE) {
    new_graph();
    const nbf_value w = weight(6, 4), x = input("x", SHAPE(2, 4));
    const nbf_value b = constant("b", dyadic_tensor(NBF_F32, SHAPE(6)));
    nbf_value y[2];
    for (int i = 0; i < 2; i++)
        y[i] = output(add("y", matmul("p", x, transposed("t", w), false, false), b));
    optimize_exactly();
    for (int i = 0; i < 2; i++)
        assert_true(describe(y[i]).kind == NBF_NODE_LINEAR && operand(y[i], 1) == w);
}

static void a_flag_goes_back_into_the_weight(UNUSED_STATE) {
    for (int round = 0; round < 16; round++) {
        const bool kn = round & 1, flag = round & 2, left = round & 4, casts = round & 8;
        const nbf_pass passes[] = {kn ? NBF_PASS_ORIENT_KN : NBF_PASS_ORIENT_NK,
                                   NBF_PASS_DEAD_CODE};
        in_case("round %d", round);
        new_graph();
        nbf_value w = flag == left ? weight(4, 6) : weight(6, 4), y[2];
        if (casts) w = cast("c", w, NBF_F16);
        const nbf_value x = input("x", SHAPE(4, 4));
        for (int i = 0; i < 2; i++)
            y[i] = output(left ? matmul("y", w, x, flag, false) : matmul("y", x, w, false, flag));
        run_exactly(passes, 2);
        const nbf_node product = describe(y[1]);
        assert_true(!product.transpose_x && product.transpose_y == (!left && !kn));
        w = product.operands[!left];
        assert_true(w == operand(y[0], !left) && (describe(w).kind == NBF_NODE_CAST) == casts);
        assert_int_equal(tensor_of(casts ? operand(w, 0) : w).shape[0], kn && !left ? 4 : 6);
    }
}

static void a_weight_turns_only_if_every_use_agrees(UNUSED_STATE) {
    static const char *const reasons[] = {
        "!orient-kn y: the weight w is shared with the matmul other",
        "!orient-kn y: the weight w is shared with the linear other",
        "!orient-kn y: the weight w is a graph output",
        "!orient-kn y: c, a cast of the weight w, is a graph output",
        "!orient-kn y: the weight w is shared with the matmul y"};
    for (size_t round = 0; round < NBF_COUNT(reasons); round++) {
        new_graph();
        const nbf_value w = weight(4, 4), x = input("x", SHAPE(2, 4));
        const nbf_value y = output(matmul("y", round == 4 ? w : x, w, false, true));
        if (round == 0) output(matmul("other", x, w, false, false));
        if (round == 1) output(linear("other", x, w, 0));
        if (round == 2) output(w);
        if (round == 3) output(cast("c", w, NBF_F16));
        const char *findings = run_exactly((nbf_pass[]){NBF_PASS_ORIENT_KN}, 1);
        SAYS(findings, reasons[round]);
        assert_true(describe(y).transpose_y && operand(y, 1) == w);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(unknown_lengths_pass_on),
                                       TEST(known_lengths_are_still_checked),
                                       TEST(an_open_graph_is_optimized_but_not_run),
                                       TEST(a_cast_rounds),
                                       TEST(shape_ops_fold_through_casts),
                                       TEST(what_stays_behind_a_cast_has_a_reason),
                                       TEST(identical_transposes_fold_as_one),
                                       TEST(different_ops_are_not_merged),
                                       TEST(linears_keep_sharing_a_weight_as_it_lies),
                                       TEST(a_flag_goes_back_into_the_weight),
                                       TEST(a_weight_turns_only_if_every_use_agrees)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
