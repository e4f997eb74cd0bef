/* What nbf_matmul promises about compact weights and about its flags. */
#include "tests/support/compact.h"
#include "tests/support/products.h"

static nbf_matmul_plan plan_of(const nbf_weights *w, nbf_matmul_args args) {
    return add_workspace(w, &args);
}

static nbf_matmul_args super_args(const float *x, int64_t m) {
    nbf_matmul_args args = args_for(x, m, NBF_PRECISION_INT8);
    args.flags = NBF_MATMUL_SUPER_BLOCKS;
    return args;
}

static void check_widened(const weight_family *f, int member) {
    enum { M = 3, N = 5 };
    if (!f->integers) return;
    const nbf_tensor t = f->make(member, N, 300), wide = widened(&t);
    assert_true(wide.scale.data || (f != &families[WIDTHS] && f != &families[SUPERS]));
    if (!wide.scale.data) return;
    in_case("%s", description_of(&t));
    nbf_weights *w = pack(&t, NBF_NK), *wide_w = pack(&wide, NBF_NK);
    nbf_matmul_args args =
        args_for(random_stream(NBF_F32, M * w->k, 2), M, precisions[1 + random_below(2)]);
    args.activation_block = 16 << random_below(5);
    assert_same_floats(multiply(NULL, w, args), multiply(NULL, wide_w, args), (int64_t)M * N);
    nbf_weights_destroy(w);
    nbf_weights_destroy(wide_w);
}

static void compact_weights_keep_their_bits_when_widened(UNUSED_STATE) {
    for_each_member(check_widened, 1);
}

static void check_batch(const weight_family *f, int member) {
    enum { M = 67, N = 3 };
    if (!f->integers) return;
    const nbf_tensor t = f->make(member, N, 100);
    in_case("%s", description_of(&t));
    nbf_weights *w = pack(&t, NBF_NK);
    const float *x = random_stream(NBF_F32, M * w->k, 1);
    nbf_matmul_args args = super_args(x, M);
    if (f != &families[SUPERS] && member % 2) args.precision = NBF_PRECISION_INT16;
    const float *all = multiply(NULL, w, args);
    for (int64_t row = 0; row < M; row += 11) {
        args.x = x + row * w->k;
        args.m = nbf_min(1 + row % 4, M - row);
        assert_same_floats(multiply(NULL, w, args), all + row * N, args.m * N);
    }
    nbf_weights_destroy(w);
}

static void a_row_does_not_depend_on_its_batch(UNUSED_STATE) { for_each_member(check_batch, 7); }

static void super_types_share_activations_under_the_flag(UNUSED_STATE) {
    enum { N = 5, K = 512 };
    const nbf_tensor first = super_weight(NBF_Q4_K, N, K);
    nbf_weights *leader = pack(&first, NBF_NK);
    for (int i = 0; i < 2 * NBF_NO_SUPER_TYPE; i++) {
        const int64_t m = i % 2 ? 9 : 1;
        const nbf_tensor t = super_weight(i / 2, N, K);
        nbf_weights *w = pack(&t, NBF_NK);
        nbf_matmul_args args = super_args(random_stream(NBF_F32, m * K, 1), m);
        const float *alone = multiply(NULL, w, args);
        const nbf_matmul_plan plan = add_workspace(leader, &args);
        assert_int_equal(plan.activation_block, 256);
        assert_int_equal(plan_of(w, args).activation_key, plan.activation_key);
        multiply(NULL, leader, args);
        args.x = NULL;
        args.reuse_activations = true;
        assert_same_floats(multiply(NULL, w, args), alone, m * N);
        args.flags = 0;
        args.activation_block = 256;
        assert_int_not_equal(plan_of(w, args).activation_key, plan.activation_key);
        nbf_weights_destroy(w);
    }
    nbf_weights_destroy(leader);
}

static void a_non_finite_activation_spoils_only_its_row(UNUSED_STATE) {
    enum { M = 5, N = 3, K = 512 };
    for (int member = 0; member < NBF_NO_SUPER_TYPE; member++) {
        const nbf_tensor t = super_weight(member, N, K);
        nbf_weights *w = pack(&t, NBF_NK);
        float *x = random_stream(NBF_F32, (int64_t)M * K, 1);
        x[K + random_below(K)] = member % 2 ? NAN : -INFINITY;
        memset(x, 0, NBF_SUPER_BLOCK * sizeof *x);
        for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
            const float *y = multiply(*k, w, super_args(x, M));
            for (int i = 0; i < M * N; i++) assert_int_equal(!isfinite(y[i]), i / N == 1);
        }
        nbf_weights_destroy(w);
    }
}

static void assert_flag_ignored(nbf_tensor t, nbf_precision precision) {
    fill_tensor(&t);
    in_case("%s", description_of(&t));
    nbf_weights *w = pack(&t, NBF_NK);
    const nbf_matmul_args plain = args_for(random_stream(NBF_F32, w->k, 1), 1, precision);
    nbf_matmul_args flagged = plain;
    flagged.flags = NBF_MATMUL_SUPER_BLOCKS;
    assert_string_equal(plan_of(w, flagged).kernel, plan_of(w, plain).kernel);
    assert_same_floats(multiply(NULL, w, flagged), multiply(NULL, w, plain), w->n);
    nbf_weights_destroy(w);
}

static void other_products_ignore_the_flag(UNUSED_STATE) {
    const nbf_tensor q4_k = super_weight(NBF_Q4_K, 3, 512);
    assert_flag_ignored(q4_k, NBF_PRECISION_F32);
    assert_flag_ignored(q4_k, NBF_PRECISION_INT16);
    nbf_tensor near[10];
    for (size_t i = 0; i < NBF_COUNT(near); i++) near[i] = q4_k;
    near[0].shape[1] = 480;
    near[1].type = NBF_I4;
    near[2].scale.type = NBF_I8;
    near[3].offset.type = NBF_I8;
    near[4].offset.block[1] = 16;
    near[5].offset_kind = NBF_OFFSET_SUBTRACTED;
    near[6].super_scale.type = NBF_BF16;
    near[7].super_offset.block[1] = 128;
    near[8].super_offset = (nbf_grid){0};
    near[9] = random_weight(NBF_I4, 3, 512, 32);
    for (size_t i = 0; i < NBF_COUNT(near); i++) assert_flag_ignored(near[i], NBF_PRECISION_INT8);
}

static void unknown_flags_are_refused(UNUSED_STATE) {
    const nbf_tensor t = super_weight(NBF_Q4_K, 1, 256);
    nbf_weights *w = pack(&t, NBF_NK);
    nbf_matmul_args args = super_args(NULL, 1);
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    for (int bit = 2; bit < 64; bit++) {
        args.flags = NBF_MATMUL_SUPER_BLOCKS | (uint64_t)1 << bit;
        REFUSED(nbf_matmul_query(w, &args, &plan, &error), NBF_UNSUPPORTED, "flags");
    }
    nbf_weights_destroy(w);
}

/* Of 64 rows, whose band outgrows the cache, and of the first two alone, which take K whole. */
static void check_long_k(const nbf_tensor *t, nbf_precision precision, bool on_all_kernels) {
    nbf_weights *w = pack(t, NBF_NK);
    nbf_matmul_args args = args_for(random_stream(NBF_F32, NBF_TILE_ROWS * w->k, 1), 2, precision);
    args.flags = NBF_MATMUL_SUPER_BLOCKS;
    for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
        if (!on_all_kernels && *k != nbf_find_kernels(NBF_ISA_BEST, nbf_cpu_features())) continue;
        args.m = 2;
        const float *expected = multiply(*k, w, args);
        args.m = NBF_TILE_ROWS;
        assert_same_floats(multiply(*k, w, args), expected, 2 * w->n);
    }
    nbf_weights_destroy(w);
}

static void check_long_member(const weight_family *f, int member) {
    const nbf_precision precision = f->integers ? PICK(precisions) : NBF_PRECISION_F32;
    const nbf_tensor t = f->make(member, 1, precision ? 22048 : 8300);
    check_long_k(&t, precision, false);
}

static void a_long_k_is_taken_in_stretches(UNUSED_STATE) {
    for_each_member(check_long_member, 23);
    const nbf_tensor wide = random_weight(NBF_I4, 120, 22003, 48),
                     narrow = random_weight(NBF_I8, 1, 22016, 0),
                     super = super_weight(NBF_Q4_K, 1, 18944);
    check_long_k(&wide, NBF_PRECISION_INT8, false);
    check_long_k(&narrow, NBF_PRECISION_INT8, true);
    check_long_k(&super, NBF_PRECISION_INT8, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_long_k_is_taken_in_stretches),
                                       TEST(compact_weights_keep_their_bits_when_widened),
                                       TEST(a_row_does_not_depend_on_its_batch),
                                       TEST(super_types_share_activations_under_the_flag),
                                       TEST(a_non_finite_activation_spoils_only_its_row),
                                       TEST(other_products_ignore_the_flag),
                                       TEST(unknown_flags_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
