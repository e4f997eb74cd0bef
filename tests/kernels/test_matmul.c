/* The arguments of nbf_matmul. */
#include "tests/support/products.h"

enum { M = 3, N = 37, K = 600, X_STRIDE = 611, Y_STRIDE = 40 };

static void check_types(const nbf_weights *w, nbf_type x_type, nbf_type y_type, nbf_type bias_type,
                        bool accumulate) {
    nbf_matmul_args args = args_for(NULL, M, NBF_PRECISION_INT8);
    const nbf_tensor x = random_weight(x_type, M, X_STRIDE, 0),
                     y = random_weight(y_type, M, Y_STRIDE, 0);
    const nbf_tensor bias = random_weight(bias_type, 1, N, 0);
    args.x = values_of(&x);
    args.x_stride = X_STRIDE;
    const float *sums = multiply(NULL, w, args), *biases = values_of(&bias);
    float *wide = values_of(&y);
    for (int i = 0; i < M * N; i++) {
        float *at = &wide[i / N * Y_STRIDE + i % N];
        *at = sums[i] + biases[i % N] + (accumulate ? *at : 0);
    }
    void *expected = scratch(y.bytes);
    nbf_narrow(expected, y_type, 0, wide, (int64_t)M * Y_STRIDE);

    add_workspace(w, &args);
    args.x = x.data;
    args.x_type = x_type;
    args.y = (void *)y.data;
    args.y_type = y_type;
    args.y_stride = Y_STRIDE;
    args.bias = bias.data;
    args.bias_type = bias_type;
    args.accumulate = accumulate;
    OK(nbf_matmul(w, &args, &error));
    assert_memory_equal(y.data, expected, y.bytes);
}

static void types_strides_bias_and_accumulation(UNUSED_STATE) {
    for (int round = 0; round < 36; round++) {
        nbf_tensor t = random_weight(NBF_I4, N, K, 32);
        if (round % 5 < 2) add_order(&t, round % 5);
        nbf_weights *w = (round < 18 ? pack : borrow)(&t, NBF_NK);
        check_types(w, float_types[round % 3], float_types[round / 3 % 3], PICK(float_types),
                    round / 9 % 2);
        nbf_weights_destroy(w);
    }
}

static void y_may_be_x(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_I8, 96, 96, 32);
    nbf_weights *w = pack(&t, NBF_NK);
    nbf_matmul_args args =
        args_for(random_stream(NBF_F32, (int64_t)70 * 96, 1), 70, NBF_PRECISION_F32);
    const float *expected = multiply(NULL, w, args);
    add_workspace(w, &args);
    args.y = (void *)args.x;
    OK(nbf_matmul(w, &args, &error));
    assert_same_floats(args.y, expected, (int64_t)70 * 96);
    nbf_weights_destroy(w);
}

static void activations_are_reused_only_when_they_fit(UNUSED_STATE) {
    nbf_tensor tensors[] = {random_weight(NBF_I4, N, K, 32), random_weight(NBF_U8, 5, K, 128),
                            random_weight(NBF_I4, N, K, 16), random_weight(NBF_F16, N, K, 0),
                            random_weight(NBF_I4, N, K, 32)};
    add_order(&tensors[4], 1);
    nbf_weights *first = pack(&tensors[0], NBF_NK);
    const nbf_matmul_args fresh =
        args_for(random_stream(NBF_F32, (int64_t)M * K, 1), M, NBF_PRECISION_INT8);
    nbf_matmul_args args = fresh;
    args.workspace = scratch(args.workspace_bytes = 1 << 16);
    multiply(NULL, first, args);
    nbf_matmul_plan prepared = NBF_INIT(nbf_matmul_plan), plan = prepared;
    OK(nbf_matmul_query(first, &args, &prepared, &error));
    args.x = NULL;
    args.y = scratch(sizeof(float) * M * N);
    args.reuse_activations = true;
    for (size_t i = 1; i < NBF_COUNT(tensors); i++) {
        nbf_weights *w = pack(&tensors[i], NBF_NK);
        OK(nbf_matmul_query(w, &args, &plan, &error));
        assert_int_equal(plan.activation_key == prepared.activation_key, i == 1);
        if (i == 1)
            assert_same_floats(multiply(NULL, w, args), multiply(NULL, w, fresh), (int64_t)M * 5);
        else
            REFUSED(nbf_matmul(w, &args, &error), NBF_INVALID, "no activations that fit");
        nbf_weights_destroy(w);
    }
    nbf_weights_destroy(first);
}

typedef struct product {
    nbf_weights *weights;
    nbf_matmul_args args;
} product;

/* Whether `second` takes the activations of `first`. If so, they must give the right result. */
static bool reuses(product first, product second) {
    const float *expected = multiply(NULL, second.weights, second.args);
    const bool same_key = add_workspace(first.weights, &first.args).activation_key ==
                          add_workspace(second.weights, &second.args).activation_key;
    first.args.workspace_bytes = second.args.workspace_bytes = 1 << 15;
    first.args.workspace = second.args.workspace = scratch(first.args.workspace_bytes);
    second.args.y = multiply(NULL, first.weights, first.args);
    second.args.reuse_activations = true;
    if (same_key)
        assert_same_floats(multiply(NULL, second.weights, second.args), expected,
                           second.args.m * N);
    else
        REFUSED(nbf_matmul(second.weights, &second.args, &error), NBF_INVALID,
                "no activations that fit");
    return same_key;
}

/* Any two of these differ in the rows, the precision or the order in which a kernel reads x. */
static void equal_keys_mean_equal_activations(UNUSED_STATE) {
    enum { WHOLE_K = 256 };
    const nbf_tensor narrow = random_weight(NBF_I4, N, WHOLE_K, 32),
                     wide = random_weight(NBF_I8, N, WHOLE_K, 32),
                     dense = random_weight(NBF_F16, N, WHOLE_K, 0);
    const float *x = random_stream(NBF_F32, (int64_t)2 * M * WHOLE_K, 1);
    const product products[] = {
        {pack(&narrow, NBF_NK), args_for(x, M, NBF_PRECISION_INT8)},
        {pack(&narrow, NBF_NK), args_for(x, (int64_t)2 * M, NBF_PRECISION_INT8)},
        {pack(&narrow, NBF_NK), args_for(x, M, NBF_PRECISION_INT16)},
        {pack(&narrow, NBF_NK), args_for(x, M, NBF_PRECISION_F32)},
        {borrow(&narrow, NBF_NK), args_for(x, M, NBF_PRECISION_F32)},
        {borrow(&wide, NBF_NK), args_for(x, M, NBF_PRECISION_F32)},
        {borrow(&dense, NBF_NK), args_for(x, M, NBF_PRECISION_F32)}};
    for (size_t i = 0; i < NBF_COUNT(products); i++) {
        for (size_t j = 0; j < NBF_COUNT(products); j++) {
            in_case("product %zu after product %zu", j, i);
            const bool reused = reuses(products[i], products[j]);
            CHECK(reused || i != j, "it refuses its own activations");
        }
    }
    for (size_t i = 0; i < NBF_COUNT(products); i++) nbf_weights_destroy(products[i].weights);
}

static void ordinary_direct_weights_get_vector_kernels(UNUSED_STATE) {
    const nbf_type types[] = {NBF_I4, NBF_U4, NBF_I8, NBF_U8, NBF_F32, NBF_F16, NBF_BF16};
    for (size_t i = 0; i < 2 * NBF_COUNT(types); i++) {
        const nbf_type type = types[i / 2];
        const nbf_tensor t = random_weight(type, 64, 256, nbf_type_bits(type) <= 8 ? 32 : 0),
                         turned = mirrored(&t);
        nbf_weights *w = i % 2 ? borrow(&turned, NBF_KN) : borrow(&t, NBF_NK);
        nbf_matmul_args args = args_for(NULL, M, NBF_PRECISION_F32);
        for (args.isa = NBF_ISA_SCALAR; nbf_isa_name(args.isa); args.isa++) {
            if (!nbf_isa_available(args.isa)) continue;
            const nbf_matmul_plan plan = add_workspace(w, &args);
            CHECK((plan.isa == NBF_ISA_SCALAR) == (args.isa == NBF_ISA_SCALAR), "%s runs on %s",
                  nbf_isa_name(args.isa), plan.kernel);
        }
        nbf_weights_destroy(w);
    }
}

static void the_plan_tells_what_runs(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_I8, N, K, 192);
    nbf_weights *w = pack(&t, NBF_NK), *direct = borrow(&t, NBF_KN);
    nbf_matmul_args args = args_for(NULL, 0, NBF_PRECISION_INT16);
    OK(nbf_matmul(w, &args, &error));
    args.activation_block = 256;
    for (size_t before = 0; args.m < 200; args.m++) {
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        OK(nbf_matmul_query(w, &args, &plan, &error));
        assert_true(plan.activation_block == 64 && plan.workspace_bytes >= before);
        before = plan.workspace_bytes;
    }
    const nbf_matmul_plan plan = add_workspace(direct, &args);
    assert_true(plan.precision == NBF_PRECISION_F32 && strstr(plan.kernel, "mirrored-q8-f32"));
    nbf_weights_destroy(w);
    nbf_weights_destroy(direct);
}

#define REFUSED_WITH(change, words) \
    do { \
        nbf_matmul_args a = good; \
        change; \
        REFUSED(nbf_matmul(w, &a, &error), NBF_INVALID, words); \
    } while (0)

static void bad_arguments_are_named_and_write_nothing(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_I4, N, 64, 32);
    nbf_weights *w = pack(&t, NBF_NK);
    float y[N] = {0};
    nbf_matmul_args good = args_for(random_stream(NBF_F32, 64, 1), 1, NBF_PRECISION_INT8);
    good.y = y;
    add_workspace(w, &good);
    REFUSED_WITH(a.size = 8, "NBF_INIT");
    REFUSED_WITH(a.m = -1, "m -1");
    REFUSED_WITH(a.m = INT64_MAX, "overflows");
    REFUSED_WITH(a.x = NULL, "x is NULL");
    REFUSED_WITH(a.y = NULL, "y is NULL");
    REFUSED_WITH(a.x_stride = 63, "x_stride 63 is less than a row of 64");
    REFUSED_WITH(a.y_stride = -40, "y_stride -40");
    REFUSED_WITH(a.y_type = NBF_I8, "y_type");
    REFUSED_WITH(a.precision = (nbf_precision)3, "3 is not a precision");
    REFUSED_WITH(a.activation_block = 48, "activation_block 48");
    REFUSED_WITH(a.isa = (nbf_isa)77, "77 is not an instruction set");
    REFUSED_WITH(a.threads = -2, "threads -2");
    REFUSED_WITH(a.workspace_bytes--, "workspace has 511 bytes, but m 1 and K 64 need 512");
    REFUSED_WITH(a.workspace = NULL, "workspace has 0 bytes");
    REFUSED(nbf_matmul(NULL, &good, &error), NBF_INVALID, "weights is NULL");
    REFUSED(nbf_matmul_task(w, &good, NBF_STAGE_PREPARE, 1, &error), NBF_INVALID, "task 1");
    REFUSED(nbf_matmul_task(w, &good, NBF_STAGE_MULTIPLY, 0, &error), NBF_INVALID,
            "no activations");
    assert_same_floats(y, (float[N]){0}, N);
    nbf_weights_destroy(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(types_strides_bias_and_accumulation),        TEST(y_may_be_x),
        TEST(activations_are_reused_only_when_they_fit),  TEST(equal_keys_mean_equal_activations),
        TEST(ordinary_direct_weights_get_vector_kernels), TEST(the_plan_tells_what_runs),
        TEST(bad_arguments_are_named_and_write_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
