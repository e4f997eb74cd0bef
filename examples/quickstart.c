/* Quantizes a mirrored weight to int4, folds its transpose, packs it and multiplies. */
#include <nibfold/nibfold.h>

#include <stdio.h>
#include <stdlib.h>

enum { K = 256, N = 64 };

static nbf_error error = NBF_INIT(nbf_error);

static void check(nbf_status status) {
    if (status == NBF_OK) return;
    fprintf(stderr, "%s: %s\n", nbf_status_name(status), error.message);
    exit(1);
}

int main(void) {
    static float w[K][N], x[K], y[N];
    float expected = 0;
    for (int k = 0; k < K; k++) {
        for (int n = 0; n < N; n++) w[k][n] = (float)((k + 3 * n) % 16 - 8) / 4;
        x[k] = (float)(k % 16) / 8;
        expected += x[k] * w[k][0];
    }

    /* One f16 scale for every 32 weights along K. */
    const nbf_tensor dense = {
        .size = sizeof dense, .type = NBF_F32, .rank = 2, .shape = {K, N}, .data = w};
    const nbf_quantize_options int4 = {
        .size = sizeof int4, .type = NBF_I4, .scale_type = NBF_F16, .block = {32, 1}};
    nbf_tensor quantized = NBF_INIT(nbf_tensor);
    check(nbf_quantize(&dense, &int4, &quantized, &error));

    /* [K, N] becomes [N, K]. The codes stay 4-bit and the scales follow them. */
    const nbf_shape_op transpose = {
        .size = sizeof transpose, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0}};
    check(nbf_fold(&quantized, &transpose, 1, &quantized, &error));

    nbf_weights *weights = NULL;
    check(nbf_weights_pack(&quantized, NULL, &weights, &error));
    nbf_tensor_release(&quantized);

    /* A runtime sizes one workspace for its largest layer and keeps it. */
    nbf_matmul_args args = {
        .size = sizeof args, .m = 1, .x = x, .y = y, .precision = NBF_PRECISION_INT8};
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    check(nbf_matmul_query(weights, &args, &plan, &error));
    args.workspace = malloc(plan.workspace_bytes);
    args.workspace_bytes = plan.workspace_bytes;
    check(nbf_matmul(weights, &args, &error));
    printf("nibfold %s, %s: y[0] = %.1f, dense %.1f\n", nbf_version(), plan.kernel, y[0], expected);

    free(args.workspace);
    nbf_weights_destroy(weights);
    return y[0] > 0.98f * expected && y[0] < 1.02f * expected ? 0 : 1;
}
