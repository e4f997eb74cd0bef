/* graph.h and executor.h: y = negate(x * folded^T + x * computed^T), with two quantized weights. */
#include "tests/released/1.0/parts.h"

enum { N = 3, K = 32 };

static const float scales[N] = {1, 2, 4};
static int marker;

static nbf_status negate(void *user, const float *const *operands, float *result) {
    for (int n = 0; n < N; n++) result[n] = -operands[0][n];
    return user == &marker ? NBF_OK : NBF_INVALID;
}

typedef struct values {
    nbf_value folded, last;
} values;

static values build(nbf_graph *g, const uint8_t *codes) {
    const nbf_tensor *weight =
        NEW_WITH(nbf_tensor, .type = NBF_U8, .rank = 2, .shape = {N, K}, .data = codes,
                 .scale = {.type = NBF_F32, .block = {1, 0}, .data = scales});
    const nbf_tensor *scale =
        NEW_WITH(nbf_tensor, .type = NBF_F32, .rank = 2, .shape = {N, 1}, .data = scales);
    const nbf_shape_op *transpose =
        NEW_WITH(nbf_shape_op, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0});
    nbf_value x = 0, w = 0, s = 0, first = 0, second = 0, sum = 0;
    values v = {0};
    OK(nbf_graph_input(g, "x", 2, (int64_t[]){1, K}, &x, error));
    OK(nbf_graph_constant(g, "w", weight, &w, error));
    OK(nbf_graph_shape_op(g, "folded", w, transpose, &v.folded, error));
    OK(nbf_graph_matmul(g, NULL, x, v.folded, false, false, &first, error));
    OK(nbf_graph_constant(g, "s", scale, &s, error));
    OK(nbf_graph_dequantize(g, "computed", weight, s, 0, &w, error));
    OK(nbf_graph_linear(g, NULL, x, w, 0, &second, error));
    OK(nbf_graph_add(g, NULL, first, second, &sum, error));
    const nbf_opaque *op =
        NEW_WITH(nbf_opaque, .label = "negate", .operands = &sum, .operand_count = 1, .rank = 2,
                 .shape = {1, N}, .user = &marker, .run = negate);
    OK(nbf_graph_opaque(g, "y", op, &v.last, error));
    OK(nbf_graph_output(g, v.last, error));
    return v;
}

static void check_optimized(const nbf_graph *g, values v) {
    bool reported = false;
    for (size_t i = 0; i < nbf_graph_finding_count(g); i++) {
        nbf_finding *f = NEW(nbf_finding);
        OK(nbf_graph_finding(g, i, f, error));
        reported |= f->pass == NBF_PASS_FOLD_QUANTIZED && f->rewrote && strstr(f->text, "folded");
    }
    CHECK(reported);
    nbf_tensor *t = NEW(nbf_tensor);
    OK(nbf_graph_tensor(g, v.folded, t, error));
    CHECK(t->type == NBF_U8 && t->shape[0] == K && t->shape[1] == N);
    nbf_node *node = NEW(nbf_node);
    OK(nbf_graph_describe(g, v.last, node, error));
    CHECK(node->kind == NBF_NODE_OPAQUE && node->is_output && node->user == &marker);
}

static void check_run(const nbf_graph *g, const uint8_t *codes, bool direct) {
    float x[K], y[N];
    for (int k = 0; k < K; k++) x[k] = (float)(k % 5 - 1);
    nbf_executor *executor = NULL;
    OK(nbf_executor_create(g, NEW_WITH(nbf_executor_options, .direct = direct), &executor, error));
    OK(nbf_executor_run(executor, (const void *[]){x}, 1, (void *[]){y}, 1, error));
    nbf_executor_destroy(executor);
    for (int n = 0; n < N; n++) {
        float sum = 0;
        for (int k = 0; k < K; k++) sum += x[k] * (float)codes[n * K + k];
        CHECK(y[n] == -2 * scales[n] * sum);
    }
}

void use_graphs(void) {
    const uint8_t *codes = noise((size_t)N * K);
    nbf_graph *g = NULL;
    subject = "graphs";
    OK(nbf_graph_create(&g, error));
    const values v = build(g, codes);
    check_run(g, codes, true);
    OK(nbf_graph_optimize(g, NULL, 0, error));
    check_optimized(g, v);
    check_run(g, codes, false);
    nbf_graph_destroy(g);
}
