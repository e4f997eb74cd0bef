/* tensor.h, weights.h and matmul.h, on small integers, so that every result is exact. */
#include "tests/released/1.0/parts.h"

enum { M = 2, N = 5, K = 64 };

/* Each block of 32 along K spans -8 to 7, so that 4 bits hold it exactly. */
static float weight_at(int n, int k) { return (float)((3 * n + k) % 16 - 8); }

static void check_values(const nbf_tensor *t, nbf_orientation orientation) {
    float values[N * K];
    OK(nbf_tensor_check(t, error));
    OK(nbf_dequantize(t, NBF_F32, values, sizeof values, error));
    for (int i = 0; i < N * K; i++)
        CHECK(values[i] ==
              (orientation == NBF_NK ? weight_at(i / K, i % K) : weight_at(i % N, i / N)));
}

static nbf_tensor *quantized(void) {
    float values[N * K];
    for (int i = 0; i < N * K; i++) values[i] = weight_at(i / K, i % K);
    const nbf_tensor *dense =
        NEW_WITH(nbf_tensor, .type = NBF_F32, .rank = 2, .shape = {N, K}, .data = values);
    nbf_tensor *t = NEW(nbf_tensor);
    OK(nbf_quantize(
        dense,
        NEW_WITH(nbf_quantize_options, .type = NBF_I4, .scale_type = NBF_F16, .block = {1, 32}), t,
        error));
    CHECK(t->type == NBF_I4 && t->bytes == N * K / 2 && t->scale.type == NBF_F16);
    return t;
}

/* The library must step through the array by the caller's size, not its own. */
static void transpose_in_three_steps(nbf_tensor *t) {
    const nbf_shape_op ops[] = {
        {.size = sizeof *ops, .kind = NBF_EXPAND_DIMS, .count = 1, .args = {0}},
        {.size = sizeof *ops, .kind = NBF_TRANSPOSE, .count = 3, .args = {2, 0, 1}},
        {.size = sizeof *ops, .kind = NBF_SQUEEZE, .count = 1, .args = {1}}};
    OK(nbf_fold(t, place(ops, sizeof ops), COUNT(ops), t, error));
    CHECK(t->rank == 2 && t->shape[0] == K && t->shape[1] == N);
}

static void check_product(const float *y, const float *x) {
    for (int i = 0; i < M * N; i++) {
        float sum = 0;
        for (int k = 0; k < K; k++) sum += x[i / N * K + k] * weight_at(i % N, k);
        CHECK(y[i] == sum);
    }
}

static void check_matmul(const nbf_weights *w) {
    float x[M * K];
    for (int i = 0; i < M * K; i++) x[i] = (float)(i % 11 - 4);
    nbf_matmul_args *args = NEW_WITH(nbf_matmul_args, .m = M, .x = x, .threads = 2);
    add_buffers(w, args);
    OK(nbf_matmul(w, args, error));
    check_product(args->y, x);

    const nbf_matmul_plan *plan = add_buffers(w, args);
    for (size_t i = 0; i < plan->prepare_tasks; i++)
        OK(nbf_matmul_task(w, args, NBF_STAGE_PREPARE, i, error));
    for (size_t i = 0; i < plan->multiply_tasks; i++)
        OK(nbf_matmul_task(w, args, NBF_STAGE_MULTIPLY, i, error));
    check_product(args->y, x);

    /* The last field of the arguments, and padding after it that a program need not have zeroed. */
    uint8_t *padding = (uint8_t *)(&args->reuse_activations + 1);
    memset(padding, 0xff, sizeof(size_t) - sizeof(bool));
    args->reuse_activations = true;
    args->x = NULL;
    args->y = guarded(sizeof(float) * M * N);
    OK(nbf_matmul(w, args, error));
    check_product(args->y, x);
}

static void check_and_destroy(nbf_weights *w, bool interleaved) {
    nbf_weights_info *info = NEW(nbf_weights_info);
    OK(nbf_weights_describe(w, info, error));
    CHECK(info->n == N && info->k == K && info->type == NBF_I4 && info->block_k == 32);
    CHECK(info->interleaved == interleaved && info->bytes >= N * K / 2);
    float row[K];
    OK(nbf_weights_read_rows(w, 3, 1, NBF_F32, row, sizeof row, error));
    for (int k = 0; k < K; k++) CHECK(row[k] == weight_at(3, k));
    nbf_tensor *t = NEW(nbf_tensor);
    OK(nbf_weights_unpack(w, NBF_KN, t, error));
    check_values(t, NBF_KN);
    nbf_tensor_release(t);
    check_matmul(w);
    nbf_weights_destroy(w);
}

static void use_weights(const nbf_tensor *mirrored) {
    const nbf_weights_options *options = NEW_WITH(nbf_weights_options, .orientation = NBF_KN);
    nbf_weights *w = NULL;
    subject = "weights";
    OK(nbf_weights_pack(mirrored, options, &w, error));
    check_and_destroy(w, true);
    OK(nbf_weights_borrow(mirrored, options, &w, error));
    check_and_destroy(w, false);
    size_t bytes = 0;
    OK(nbf_weights_packed_size(mirrored, options, &bytes, error));
    void *packed = guarded(bytes);
    OK(nbf_weights_pack_into(mirrored, options, packed, bytes, error));
    OK(nbf_weights_open(packed, bytes, &w, error));
    check_and_destroy(w, true);
}

static void use_coreml(void) {
    static const int8_t codes[] = {1, 2, 3, 4}, zeros[] = {3, -1};
    static const float scales[] = {2, 0.5f}, expected[] = {-4, -2, 2, 2.5f};
    const nbf_tensor *data =
        NEW_WITH(nbf_tensor, .type = NBF_I8, .rank = 2, .shape = {2, 2}, .data = codes);
    subject = "Core ML";
    for (int rank = 1; rank <= 2; rank++) {
        const nbf_tensor *scale = NEW_WITH(nbf_tensor, .type = NBF_F32, .rank = rank,
                                           .shape = {2, rank - 1}, .data = scales);
        const nbf_tensor *zero = NEW_WITH(nbf_tensor, .type = NBF_I8, .rank = rank,
                                          .shape = {2, rank - 1}, .data = zeros);
        nbf_tensor *t = NEW(nbf_tensor);
        float values[COUNT(expected)];
        OK(rank == 1 ? nbf_from_coreml_affine(data, scale, zero, 0, t, error)
                     : nbf_from_coreml_blockwise(data, scale, zero, t, error));
        OK(nbf_dequantize(t, NBF_F32, values, sizeof values, error));
        for (size_t i = 0; i < COUNT(values); i++) CHECK(values[i] == expected[i]);
        nbf_tensor_release(t);
    }
}

void use_tensors(void) {
    subject = "tensors";
    nbf_tensor *first = quantized(), *t = NEW(nbf_tensor);
    OK(nbf_tensor_copy(first, t, error));
    nbf_tensor_release(first);
    CHECK(!first->data && !first->storage);
    CHECK(nbf_tensor_check(first, error) == NBF_INVALID && error->status == NBF_INVALID &&
          *error->message);
    check_values(t, NBF_NK);
    transpose_in_three_steps(t);
    check_values(t, NBF_KN);
    use_weights(t);
    nbf_tensor_release(t);
    use_coreml();
}
