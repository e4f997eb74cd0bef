/* Building, printing and running graphs. */
#include "tests/support/files.h"
#include "tests/support/graphs.h"

static void malformed_nodes_are_refused_by_name(UNUSED_STATE) {
    new_graph();
    const nbf_value foreign = input("foreign", SHAPE(3, 4));
    new_graph();
    const nbf_value x = input("x", SHAPE(3, 4)), v = input("v", SHAPE(4)),
                    batch = input("batch", SHAPE(2, 4, 5));
    const nbf_value other = input("other", SHAPE(3, 3, 4)),
                    huge = input("huge", (dense){2, {(int64_t)1 << 40, 1}, &(float){0}});
    const char *before = graph_text(NBF_GRAPH_TEXT);
    const nbf_tensor codes = random_weight(NBF_I4, 4, 64, 32);
    nbf_value out = 1;
    REFUSED(nbf_graph_matmul(graph, "mm", x, x, false, false, &out, &error), NBF_INVALID,
            "node mm: matmul of [3, 4] and [3, 4]: K is 4 on the left and 3");
    REFUSED(nbf_graph_matmul(graph, "mm", x, v, false, true, &out, &error), NBF_INVALID,
            "rank 2 to be transposed");
    REFUSED(nbf_graph_matmul(graph, "mm", other, batch, false, false, &out, &error), NBF_INVALID,
            "3 against 2");
    REFUSED(nbf_graph_matmul(graph, "mm", huge, huge, false, true, &out, &error), NBF_INVALID,
            "overflows");
    REFUSED(nbf_graph_add(graph, "sum", x, foreign, &out, &error), NBF_INVALID,
            "node sum: operand 1");
    REFUSED(nbf_graph_add(graph, "sum", x, foreign, &out, &error), NBF_INVALID,
            "from another graph");
    REFUSED(nbf_graph_sub(graph, NULL, 0, x, &out, &error), NBF_INVALID,
            "node %5: operand 0 is missing");
    REFUSED(nbf_graph_sub(graph, "less", x, batch, &out, &error), NBF_INVALID, "do not broadcast");
    REFUSED(nbf_graph_linear(graph, "fc", x, x, v, &out, &error), NBF_INVALID,
            "node fc: linear needs a bias of [3], not [4]");
    REFUSED(nbf_graph_linear(graph, "fc", x, v, 0, &out, &error), NBF_INVALID, "weight [N, K]");
    REFUSED(nbf_graph_shape_op(graph, "t", x, &OP(NBF_TRANSPOSE, 0, 2), &out, &error), NBF_INVALID,
            "node t: transpose of [3, 4]: axis 2");
    REFUSED(nbf_graph_input(graph, "in", 1, (int64_t[]){0}, &out, &error), NBF_INVALID,
            "node in: axis 0");
    REFUSED(nbf_graph_dequantize(graph, "w", &codes, x, 0, &out, &error), NBF_INVALID,
            "node w: scale has shape [3, 4], but there are 8 blocks");
    REFUSED(nbf_graph_optimize(graph, NULL, 0, &error), NBF_INVALID, "no outputs");
    assert_int_equal(out, 0);
    assert_string_equal(graph_text(NBF_GRAPH_TEXT), before);

    const nbf_value unused = add("unused", x, v);
    output(x);
    REFUSED(nbf_graph_optimize(graph, (nbf_pass[]){(nbf_pass)0}, 1, &error), NBF_INVALID,
            "0 is not a pass");
    OK(nbf_graph_optimize(graph, NULL, 0, &error));
    REFUSED(nbf_graph_output(graph, unused, &error), NBF_INVALID, "removed as dead code");
}

static void graphs_print_and_walk(UNUSED_STATE) {
    new_graph();
    const nbf_value x = input("x\"\n", SHAPE(1, 64)),
                    w = constant("w", random_weight(NBF_I4, 8, 64, 32));
    const nbf_value y =
        output(shape_op(NULL, matmul("mm", x, w, false, true), OP(NBF_SQUEEZE, -2)));
    assert_string_equal(graph_text(NBF_GRAPH_TEXT), "x\"\\x0a: [1, 64] = input\n"
                                                    "w: [8, 64] = constant i4 blocks [1, 32]\n"
                                                    "mm: [1, 8] = matmul(x\"\\x0a, w) transpose_y\n"
                                                    "%3: [8] = squeeze(mm) [0] -> output\n");
    assert_non_null(strstr(graph_text(NBF_GRAPH_DOT), "label=\"x\\\"\\\\x0a [1, 64]"));
    assert_non_null(strstr(graph_text(NBF_GRAPH_DOT), "n2 -> n3;"));
    char small[8] = "";
    REFUSED(nbf_graph_print(graph, NBF_GRAPH_TEXT, small, sizeof small, NULL, &error), NBF_INVALID,
            "8 bytes");
    assert_string_equal(small, "");
    assert_true(nbf_graph_next(graph, 0) == x && nbf_graph_next(graph, x) == w &&
                !nbf_graph_next(graph, y));
    assert_true(describe(y).op_kind == NBF_SQUEEZE && describe(y).op_count == 1 &&
                describe(y).is_output);
}

static void computed_parameters_run(UNUSED_STATE) {
    new_graph();
    nbf_tensor t = {
        .type = NBF_U4, .rank = 2, .shape = {3, 10}, .scale = {.type = NBF_F32, .block = {1, 4}}};
    fill_tensor(&t);
    add_offsets(&t, NBF_OFFSET_ADDED, NBF_F32);
    const nbf_value scale = input("scale", (dense){2, {3, 3}, (float *)t.scale.data});
    const nbf_value offset = input("offset", (dense){1, {9}, (float *)t.offset.data});
    const float *expected = values_of(&t);
    nbf_value w = 0;
    t.scale.data = t.offset.data = NULL;
    OK(nbf_graph_dequantize(graph, "w", &t, scale, offset, &w, &error));
    output(w);
    assert_same_floats(run_graph(false).values, expected, 30);
}

static nbf_status refuse(void *user, const float *const *operands, float *result) {
    (void)user, (void)operands, (void)result;
    return NBF_UNSUPPORTED;
}

static void executors_refuse_what_they_cannot_run(UNUSED_STATE) {
    nbf_opaque op = {.size = sizeof op, .label = "softmax"};
    nbf_executor *e = NULL;
    nbf_value v = 0;
    for (int round = 0; round < 2; round++, op.run = refuse) {
        new_graph();
        OK(nbf_graph_opaque(graph, "odd", &op, &v, &error));
        output(v);
        const nbf_status status = nbf_executor_create(graph, NULL, &e, &error);
        if (!op.run) REFUSED(status, NBF_UNSUPPORTED, "node odd: the opaque op softmax has no run");
    }
    float y = 7;
    REFUSED(nbf_executor_run(e, NULL, 0, NULL, 0, &error), NBF_INVALID, "has 1 outputs, not 0");
    REFUSED(nbf_executor_run(e, NULL, 0, (void *[]){&y}, 1, &error), NBF_UNSUPPORTED, "node odd");
    assert_true(y == 7);
    nbf_executor_destroy(e);
}

/* Each of these would take hours in quadratic time, or overflow the stack in a recursion. */
static void a_hundred_thousand_nodes(UNUSED_STATE) {
    enum { COUNT = 25000 };
    new_graph();
    const nbf_shape_op transpose = OP(NBF_TRANSPOSE, 1, 0);
    const nbf_value bias = constant("bias", dyadic_tensor(NBF_F32, SHAPE(2)));
    nbf_value x = input("x", SHAPE(2, 2)), w = constant("w", dyadic_tensor(NBF_I4, SHAPE(2, 2))),
              total = x;
    for (int i = 0; i < COUNT; i++) w = shape_op(NULL, w, transpose);
    nbf_value y = matmul("y", x, w, false, false);
    for (int i = 0; i < COUNT; i++) y = add(NULL, y, bias);
    for (int i = 0; i < COUNT; i++) x = shape_op(NULL, x, transpose);
    for (int i = 0; i < COUNT; i++) total = add(NULL, total, matmul(NULL, x, x, false, false));
    output(y);
    output(total);
    const dense before = run_graph(true);
    OK(nbf_graph_optimize(graph, NULL, 0, &error));
    const dense after = run_graph(true);
    for (int i = 0; i < 8; i++) assert_true(before.values[i] == after.values[i]);
    int left = 0;
    for (nbf_value v = 0; (v = nbf_graph_next(graph, v));) left++;
    assert_int_equal(left, 2 * COUNT + 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(malformed_nodes_are_refused_by_name),
                                       TEST(graphs_print_and_walk), TEST(computed_parameters_run),
                                       TEST(executors_refuse_what_they_cannot_run),
                                       TEST(a_hundred_thousand_nodes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
