/* Products of bf16 by bf16, where the CPU has them, and f32 in their place where it has not. */
#include "tests/support/products.h"

enum { EXPERTS = 3 };

static nbf_matmul_args bf16_args(const float *x, int64_t m) {
    nbf_matmul_args args = args_for(x, m, NBF_PRECISION_INT8);
    args.flags = NBF_MATMUL_BF16;
    return args;
}

static bool has_bf16(void) {
    const nbf_isa best = nbf_isa_best();
    return nbf_cpu_features() & NBF_CPU_BF16 &&
           (best == NBF_ISA_AVX512 || best == NBF_ISA_NEON_I8MM);
}

static bool runs_in_bf16(const nbf_weights *w, nbf_matmul_args args) {
    return strncmp(add_workspace(w, &args).kernel, "bf16-bf16-", 10) == 0;
}

/* x is rounded first, so that sums in double over it are what both kinds of CPU must come near. */
static void every_shape_gives_the_product_of_rounded_values(UNUSED_STATE) {
    const int64_t rows[] = {2, 3, 8, 9, 64, 67}, lengths[] = {1, 15, 17, 33, 512, 1100};
    if (!has_bf16()) print_message("skipped: this CPU has no products of bf16, so f32 runs\n");
    for (size_t i = 0; i < NBF_COUNT(rows) * NBF_COUNT(lengths); i++) {
        const int64_t m = rows[i % NBF_COUNT(rows)], k = lengths[i / NBF_COUNT(rows)];
        const nbf_tensor t = random_weight(NBF_BF16, 1 + random_below(k > 100 ? 20 : 50), k, 0);
        const float *x = random_stream(NBF_F32, m * k, 4);
        float *rounded = scratch((size_t)(m * k) * sizeof *x);
        void *narrow = scratch((size_t)(m * k) * 2);
        nbf_narrow(narrow, NBF_BF16, 0, x, m * k);
        nbf_widen(rounded, NBF_BF16, narrow, 0, m * k);
        nbf_weights *w = pack(&t, NBF_NK);
        in_case("m %" PRId64 ", k %" PRId64, m, k);
        assert_int_equal(runs_in_bf16(w, bf16_args(x, m)), has_bf16());
        assert_product(multiply(NULL, w, bf16_args(x, m)), &t, w,
                       args_for(has_bf16() ? rounded : x, m, NBF_PRECISION_F32));
        nbf_weights_destroy(w);
        release_scratch();
    }
}

static void nothing_else_is_rounded(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_BF16, 3, 64, 0), half = random_weight(NBF_F16, 3, 64, 0);
    nbf_weights *w = pack(&t, NBF_NK), *lying = borrow(&t, NBF_NK), *other = pack(&half, NBF_NK);
    nbf_matmul_args one = bf16_args(NULL, 1), two = bf16_args(NULL, 2), exact = two;
    exact.precision = NBF_PRECISION_INT16;
    assert_false(runs_in_bf16(w, one) || runs_in_bf16(w, exact) || runs_in_bf16(lying, two) ||
                 runs_in_bf16(other, two) ||
                 runs_in_bf16(w, args_for(NULL, 2, NBF_PRECISION_INT8)));
    assert_true(add_workspace(w, &one).workspace_bytes <= add_workspace(w, &two).workspace_bytes);
    nbf_weights_destroy(w);
    nbf_weights_destroy(lying);
    nbf_weights_destroy(other);
}

/* Their bands are copied from the tokens', and one of them has a single row. */
static void experts_give_the_rows_of_a_dense_product(UNUSED_STATE) {
    enum { M = 4, N = 16, K = 600 };
    const int32_t ids[M] = {2, 0, 2, 2};
    const nbf_tensor t = random_weight(NBF_BF16, EXPERTS * N, K, 0);
    nbf_weights *w = pack(&t, NBF_NK);
    nbf_matmul_args args = bf16_args(random_stream(NBF_F32, M * K, 1), M);
    const float *all = multiply(NULL, w, args);
    const nbf_routing routing = {sizeof routing, .experts = EXPERTS, .choices = 1, .ids = ids};
    const nbf_layer layer = {sizeof layer, w, .y = guarded_nans(M * N * sizeof(float))};
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    OK(nbf_matmul_layers_query(&layer, 1, &routing, &args, &plan, &error));
    args.workspace = guarded_nans(args.workspace_bytes = plan.workspace_bytes);
    OK(nbf_matmul_layers(&layer, 1, &routing, &args, &error));
    for (int row = 0; row < M; row++)
        if (has_bf16() || ids[row] == 2) /* in f32, a single row has sums of its own */
            assert_same_floats((float *)layer.y + row * N, all + (row * EXPERTS + ids[row]) * N, N);
    nbf_weights_destroy(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_shape_gives_the_product_of_rounded_values),
                                       TEST(nothing_else_is_rounded),
                                       TEST(experts_give_the_rows_of_a_dense_product)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
