/* Every arrangement of matmul and add or sub, against Core ML's evaluation of the unfused program.
 */
#include "tests/support/golden.h"
#include "tests/support/graphs.h"

static nbf_value operand(const golden *g, const char *name) {
    const nbf_tensor t = golden_field(g, name);
    return strcmp(golden_text(g, "const"), name) == 0 ? constant(name, t)
                                                      : input(name, dense_of(&t));
}

static void matmul_bias(UNUSED_STATE) {
    for (golden g = open_golden("matmul_bias"); next_case(&g);) {
        new_graph();
        const nbf_value x = operand(&g, "x"), y = operand(&g, "y"),
                        bias = constant("bias", golden_field(&g, "bias"));
        const nbf_value product = matmul("product", x, y, golden_number(&g, "transpose_x"),
                                         golden_number(&g, "transpose_y"));
        const bool bias_first = golden_number(&g, "bias_first");
        const nbf_value result = output((strcmp(golden_text(&g, "op"), "add") == 0 ? add : sub)(
            "result", bias_first ? bias : product, bias_first ? product : bias));
        const float *expected = golden_field(&g, "expected").data,
                    *before = run_graph(false).values;
        for (int64_t i = 0; i < count_of(result); i++)
            CHECK(before[i] == expected[i], "element %" PRId64, i);
        optimize_exactly();
        assert_int_equal(describe(result).kind == NBF_NODE_LINEAR, golden_number(&g, "may_fuse"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(matmul_bias)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
