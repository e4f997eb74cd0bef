/* Optimizes bias - matmul(x, transpose(weight), transpose_y) with an int4 weight, and runs it.
 * With the argument "dot", prints the graph before and after for Graphviz instead. */
#include <nibfold/nibfold.h>

#include <stdio.h>
#include <stdlib.h>

enum { K = 32, N = 8 };

static nbf_error error = NBF_INIT(nbf_error);

static void check(nbf_status status) {
    if (status == NBF_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static void print(const nbf_graph *graph, nbf_graph_format format) {
    char text[4096];
    check(nbf_graph_print(graph, format, text, sizeof text, NULL, &error));
    puts(text);
}

static float first_output(const nbf_graph *graph) {
    const float x[K] = {1, 2, 3};
    float y[N];
    nbf_executor *executor = NULL;
    check(nbf_executor_create(graph, NULL, &executor, &error));
    check(nbf_executor_run(executor, (const void *[]){x}, 1, (void *[]){y}, 1, &error));
    nbf_executor_destroy(executor);
    return y[0];
}

int main(int argc, char **argv) {
    (void)argv;
    const nbf_graph_format format = argc > 1 ? NBF_GRAPH_DOT : NBF_GRAPH_TEXT;
    const unsigned char codes[K * N / 2] = {0x13, 0, 0, 0, 0x08};
    const float scales[N] = {0.5f, 1, 1, 1, 1, 1, 1, 1}, biases[N] = {10};
    const nbf_tensor weight = {.size = sizeof weight,
                               .type = NBF_I4,
                               .rank = 2,
                               .shape = {K, N},
                               .data = codes,
                               .scale = {.type = NBF_F32, .block = {K, 1}, .data = scales}};
    const nbf_tensor bias = {
        .size = sizeof bias, .type = NBF_F32, .rank = 1, .shape = {N}, .data = biases};
    const nbf_shape_op transpose = {
        .size = sizeof transpose, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0}};

    nbf_graph *graph = NULL;
    nbf_value x, w, turned, product, b, y;
    check(nbf_graph_create(&graph, &error));
    check(nbf_graph_input(graph, "x", 2, (int64_t[]){1, K}, &x, &error));
    check(nbf_graph_constant(graph, "w", &weight, &w, &error));
    check(nbf_graph_shape_op(graph, "turned", w, &transpose, &turned, &error));
    check(nbf_graph_matmul(graph, "product", x, turned, false, true, &product, &error));
    check(nbf_graph_constant(graph, "b", &bias, &b, &error));
    check(nbf_graph_sub(graph, "y", b, product, &y, &error));
    check(nbf_graph_output(graph, y, &error));

    print(graph, format);
    const float before = first_output(graph);
    check(nbf_graph_optimize(graph, NULL, 0, &error));
    print(graph, format);
    for (size_t i = 0; format == NBF_GRAPH_TEXT && i < nbf_graph_finding_count(graph); i++) {
        nbf_finding finding = NBF_INIT(nbf_finding);
        check(nbf_graph_finding(graph, i, &finding, &error));
        printf("%s%s: %s\n", nbf_pass_name(finding.pass), finding.rewrote ? "" : " declined",
               finding.text);
    }
    const float after = first_output(graph);
    nbf_graph_destroy(graph);
    return before == 16.5f && after == before ? 0 : 1;
}
