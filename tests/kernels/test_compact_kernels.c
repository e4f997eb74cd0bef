/* Every kernel for compact weights, against the definition and against sums in double. */
#include "tests/support/compact.h"
#include "tests/support/products.h"

/* The precisions, and then int8 in super-blocks. */
enum { IN_F32, IN_INT16, IN_INT8, IN_SUPER_BLOCKS };

static int last_arithmetic(const weight_family *f) {
    return f == &families[SUPERS] ? IN_SUPER_BLOCKS : f->integers ? IN_INT8 : IN_F32;
}

static nbf_matmul_args args_in(int arithmetic, const float *x, int64_t m) {
    nbf_matmul_args args = args_for(x, m, precisions[nbf_min(arithmetic, IN_INT8)]);
    args.flags = arithmetic == IN_SUPER_BLOCKS ? NBF_MATMUL_SUPER_BLOCKS : 0;
    return args;
}

static nbf_matmul_args random_args(const nbf_tensor *t, int arithmetic, int64_t m) {
    const int64_t count = m * t->shape[1];
    nbf_matmul_args args =
        args_in(arithmetic, guarded(random_stream(NBF_F32, count, 4), 4 * (size_t)count), m);
    args.activation_block = random_below(3) ? 16 << random_below(5) : 32;
    return args;
}

static void name_case(const nbf_tensor *t, nbf_matmul_args args) {
    in_case("%s; m %" PRId64 ", %s, activation block %d, flags %d", description_of(t), args.m,
            nbf_precision_name(args.precision), args.activation_block, (int)args.flags);
}

static float *check(const nbf_tensor *t, const nbf_weights *w, nbf_matmul_args args) {
    name_case(t, args);
    return check_all_kernels(t, w, args);
}

static nbf_weights *pack_either_way(const nbf_tensor *t) {
    if (random_below(2)) return pack(t, NBF_NK);
    const nbf_tensor turned = mirrored(t);
    return pack(&turned, NBF_KN);
}

/* Long enough for a second block, and otherwise mostly short. */
static nbf_tensor weight_of_any_size(const weight_family *f, int member) {
    const int64_t lengths[] = {7, 32, 50, 96, 144, 255, 256, 288, 300, 512, 529, 800};
    const int64_t k =
        f == &families[WIDTHS] && member / 16 == 6 ? 530 + member % 3 * 7 : PICK(lengths);
    return f->make(member, 1 + random_below(k > 150 ? 18 : 50), k);
}

static void check_member(const weight_family *f, int member) {
    nbf_tensor t = weight_of_any_size(f, member);
    if (!random_below(6)) add_order(&t, (int)random_below(2));
    nbf_weights *w = pack_either_way(&t);
    assert_true(w->interleaved);
    for (int arithmetic = IN_F32; arithmetic <= last_arithmetic(f); arithmetic++) {
        check(&t, w, random_args(&t, arithmetic, 1));
        check(&t, w, random_args(&t, arithmetic, 2 + random_below(4)));
    }
    nbf_matmul_args args = args_in(IN_SUPER_BLOCKS, NULL, 1);
    const nbf_matmul_plan plan = add_workspace(w, &args);
    assert_int_equal(plan.precision, f->integers ? NBF_PRECISION_INT8 : NBF_PRECISION_F32);
    assert_true(in_super_blocks(&plan) || f != &families[SUPERS]);
    nbf_weights_destroy(w);
}

static void every_compact_member(UNUSED_STATE) { for_each_member(check_member, 1); }

static const int64_t rows[] = {1, 2, 3, 4, 5, 7, 8, 64, 65};

static void rows_and_features_around_every_edge(UNUSED_STATE) {
    const int64_t features[] = {1, 15, 16, 17, 31, 32, 33, 48, 49, 65, 81};
    for (const weight_family *f = families; f < families + SUPERS; f++) {
        for (size_t i = 0; i < NBF_COUNT(rows); i++) {
            const int64_t n = features[random_below(rows[i] > 8 ? 4 : 11)];
            const nbf_tensor t = f->make((int)random_below(f->members), n, 33 + random_below(32));
            nbf_weights *w = pack_either_way(&t);
            for (int arithmetic = IN_F32; arithmetic <= last_arithmetic(f); arithmetic++)
                check(&t, w, random_args(&t, arithmetic, rows[i]));
            nbf_weights_destroy(w);
            release_scratch();
        }
    }
}

static void super_blocks_around_every_edge(UNUSED_STATE) {
    const int64_t features[] = {33, 49, 17, 32, 15, 16, 17, 1, 3};
    for (int member = 0; member < NBF_NO_SUPER_TYPE; member++) {
        for (size_t i = 0; i < NBF_COUNT(rows); i++) {
            const nbf_tensor t = super_weight(member, features[i], i % 2 || i > 6 ? 256 : 768);
            nbf_weights *w = pack_either_way(&t);
            check(&t, w, random_args(&t, IN_SUPER_BLOCKS, rows[i]));
            nbf_weights_destroy(w);
            release_scratch();
        }
    }
}

/* Kernels may work through a long K in parts. */
static void long_rows(UNUSED_STATE) {
    for (const weight_family *f = families; f < families + FAMILIES; f++) {
        const nbf_tensor t = f->make((int)random_below(f->members), 2, 4400);
        nbf_weights *w = pack_either_way(&t);
        for (int arithmetic = IN_F32; arithmetic <= last_arithmetic(f); arithmetic++) {
            check(&t, w, random_args(&t, arithmetic, 1));
            check(&t, w, random_args(&t, arithmetic, 9));
        }
        nbf_weights_destroy(w);
    }
}

static void set_extremes(nbf_type type, const void *stream, int64_t row, int64_t length,
                         bool highest) {
    if (!type || nbf_type_bits(type) > 8 || (is_minifloat(type) && type != NBF_F4_E2M1)) return;
    const uint32_t top = (1u << nbf_type_bits(type)) - 1;
    const uint32_t raw = type == NBF_F4_E2M1
                             ? (highest ? 7 : 15)
                             : (highest ? top : 0) ^ (is_signed(type) ? top / 2 + 1 : 0);
    for (int64_t i = 0; i < length; i++) set_raw(type, (void *)stream, row * length + i, raw);
}

/* The rows of x make every high term, and all but one low term of 16, 127 or -127. */
static void check_extremes(const weight_family *f, int member) {
    enum { N = 4, K = 256, M = 5 };
    if (!f->integers || (f == &families[WIDTHS] && member / 16 != 1 && member / 16 != 5)) return;
    const nbf_tensor t = f->make(member, N, K);
    for (int n = 0; n < N; n++) {
        set_extremes(t.type, t.data, n, K, n % 2);
        set_extremes(t.scale.type, t.scale.data, n, block_count(&t, &t.scale) / N, n / 2);
        set_extremes(t.offset.type, t.offset.data, n, block_count(&t, &t.offset) / N, n / 2);
    }
    float x[M][K];
    for (int row = 0; row < M; row++)
        for (int k = 0; k < K; k++)
            x[row][k] = (row % 2 ? -1.0f : 1.0f) * (row / 2 == 1 && k % 16 ? 126.499f : 127);
    nbf_weights *w = pack(&t, NBF_NK);
    for (int arithmetic = IN_INT16; arithmetic <= last_arithmetic(f); arithmetic++) {
        nbf_matmul_args args = args_in(arithmetic, x[0], M);
        args.activation_block = 256;
        const float *all = check(&t, w, args);
        args.m = 1;
        for (int64_t row = 0; row < M - 1; row++) {
            args.x = x[row];
            for (const nbf_kernels *const *k = runnable_kernels() + 1; *k; k++)
                assert_same_floats(multiply(*k, w, args), all + row * N, N);
        }
    }
    nbf_weights_destroy(w);
}

static void extreme_codes_do_not_saturate(UNUSED_STATE) { for_each_member(check_extremes, 1); }

/* With IQ2's largest level, the sum of half a block is the last that fits int16, or the first that
 * does not. Rows of both kinds are mixed, and change from one super-block to the next. */
static void loud_rows_do_not_wrap(UNUSED_STATE) {
    enum { N = 17, K = 768, M = 11 };
    float *x = scratch(M * K * sizeof *x);
    for (int at = 0; at < M * K; at += NBF_SUPER_BLOCK) {
        float *half = x + at + 16 * random_below(16) + 2 * random_below(2);
        const float sign = random_below(2) ? 1 : -1;
        for (int i = 0; i < 6; i++) half[i / 2 * 4 + i % 2] = sign * 127;
        half[12] = at % 7 < 2 ? sign : 0;
    }
    for (int member = NBF_IQ2_XXS; member <= NBF_IQ2_S; member++) {
        const nbf_tensor t = super_weight(member, N, K);
        for (int n = 0; n < N; n++) set_extremes(t.type, t.data, n, K, n % 2);
        nbf_weights *w = pack(&t, NBF_NK);
        check(&t, w, args_in(IN_SUPER_BLOCKS, x, M));
        for (int row = 0; row < 3; row++) check(&t, w, args_in(IN_SUPER_BLOCKS, x + row * K, 1));
        nbf_weights_destroy(w);
    }
}

/* The bound on a sum hides small weights beside large ones. A single activation does not. */
static void check_each_weight(const nbf_tensor *t) {
    const int64_t n = t->shape[0], k = t->shape[1];
    float *x = scratch((size_t)(k * k) * sizeof *x);
    for (int64_t i = 0; i < k; i++) x[i * k + i] = 1;
    const float *expected = values_of(t);
    nbf_weights *w = pack(t, NBF_NK);
    in_case("%s", description_of(t));
    for (const nbf_kernels *const *kernels = runnable_kernels(); *kernels; kernels++) {
        const float *all = multiply(*kernels, w, args_in(IN_F32, x, k));
        const float *last = multiply(*kernels, w, args_in(IN_F32, x + (k - 1) * k, 1));
        for (int64_t i = 0; i < n * k; i++)
            CHECK(
                all[i % k * n + i / k] == expected[i] && last[i / k] == expected[i / k * k + k - 1],
                "%s: weight %" PRId64 " is not %a", nbf_isa_name((*kernels)->isa), i, expected[i]);
    }
    nbf_weights_destroy(w);
}

static void check_identity(const weight_family *f, int member) {
    if (f == &families[SUPERS]) return;
    const nbf_tensor t = f->make(member, 17, 35);
    check_each_weight(&t);
}

static void f32_times_identity_is_the_dequantized_weight(UNUSED_STATE) {
    for_each_member(check_identity, 5);
}

static void every_finite_minifloat_is_exact(UNUSED_STATE) {
    for (int i = 0; i < 12; i++) {
        const nbf_type type = minifloat_types[i % 6];
        nbf_tensor t = {.type = i < 6 ? type : NBF_I1, .rank = 2, .shape = {256, 1}};
        if (i >= 6) t.scale = (nbf_grid){.type = type, .block = {1, 0}};
        fill_tensor(&t);
        void *codes = (void *)(i < 6 ? t.data : t.scale.data);
        for (uint32_t code = 0; code < 256; code++) {
            set_raw(type, codes, code, code);
            if (!isfinite(get_element(type, codes, code))) set_raw(type, codes, code, 0);
        }
        check_each_weight(&t);
    }
}

static void a_nan_code_reaches_only_its_feature(UNUSED_STATE) {
    enum { N = 19, K = 70, BAD = 6 };
    const struct {
        nbf_type type;
        uint32_t code;
    } cases[] = {{NBF_F8_E4M3, 0x7f}, {NBF_F8_E4M3, 0xff}, {NBF_F8_E5M2, 0x7d},
                 {NBF_F8_E5M2, 0xff}, {NBF_F8_E5M2, 0x7c}, {NBF_F8_E8M0, 0xff}};
    for (size_t i = 0; i < 2 * NBF_COUNT(cases); i++) {
        const bool in_scale = i % 2 || cases[i / 2].type == NBF_F8_E8M0;
        nbf_tensor t = {
            .type = in_scale ? NBF_F4_E2M1 : cases[i / 2].type, .rank = 2, .shape = {N, K}};
        if (in_scale) t.scale = (nbf_grid){.type = cases[i / 2].type, .block = {1, 32}};
        fill_tensor(&t);
        const int64_t length = in_scale ? 3 : K;
        set_raw(NBF_U8, (void *)(in_scale ? t.scale.data : t.data),
                BAD * length + random_below(length), cases[i / 2].code);
        nbf_weights *w = pack(&t, NBF_NK);
        for (int round = 0; round < 6; round++) {
            const nbf_matmul_args args = random_args(&t, round / 2, round % 2 ? 5 : 1);
            name_case(&t, args);
            for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
                const float *y = multiply(*k, w, args);
                for (int64_t at = 0; at < args.m * N; at++)
                    CHECK(!isfinite(y[at]) == (at % N == BAD), "%s: y[%" PRId64 "] is %g",
                          nbf_isa_name((*k)->isa), at, y[at]);
            }
        }
        nbf_weights_destroy(w);
    }
}

static void assert_vector_kernels(const nbf_tensor *t) {
    nbf_weights *w = pack(t, NBF_NK);
    for (int i = 0; i < 4 * 4; i++) {
        const nbf_matmul_args args = args_in(i % 4, NULL, i < 12 ? 1 + i / 4 : 64);
        name_case(t, args);
        for (const nbf_kernels *const *k = runnable_kernels() + 1; *k; k++) {
            nbf_job job;
            OK(nbf_read_matmul(w, &args, &job, &error));
            OK(nbf_plan_job(&job, *k, &error));
            CHECK(job.layers[0].method.isa != NBF_ISA_SCALAR, "%s has no kernel",
                  nbf_isa_name((*k)->isa));
        }
    }
    nbf_weights_destroy(w);
}

static void check_choice(const weight_family *f, int member) {
    const nbf_tensor t = f->make(member, 1, 600);
    assert_vector_kernels(&t);
}

static void interleaved_weights_get_vector_kernels(UNUSED_STATE) {
    for_each_member(check_choice, 1);
    for (nbf_type type = NBF_F32; type <= NBF_BF16; type++) {
        const nbf_tensor t = random_weight(type, 1, 600, 0);
        assert_vector_kernels(&t);
    }
}

static void weights_that_lie_as_they_are(UNUSED_STATE) {
    for (int round = 0; round < 60; round++) {
        nbf_tensor t = {.rank = 2, .shape = {1 + random_below(12), 1 + random_below(40)}};
        if (round % 10 == 0) t.shape[round / 10 % 2] = 540;
        fill_compact(&t, any_block);
        if (round % 7 == 0) add_order(&t, round % 2);
        nbf_tensor stored = round % 2 ? mirrored(&t) : t;
        stored = guarded_tensor(&stored);
        nbf_weights *w = (round % 3 ? borrow : pack)(&stored, (nbf_orientation)(round % 2));
        check(&t, w, random_args(&t, IN_F32, 1 + round % 3));
        nbf_weights_destroy(w);
        release_scratch();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_compact_member),
                                       TEST(rows_and_features_around_every_edge),
                                       TEST(super_blocks_around_every_edge),
                                       TEST(long_rows),
                                       TEST(extreme_codes_do_not_saturate),
                                       TEST(loud_rows_do_not_wrap),
                                       TEST(f32_times_identity_is_the_dequantized_weight),
                                       TEST(every_finite_minifloat_is_exact),
                                       TEST(a_nan_code_reaches_only_its_feature),
                                       TEST(interleaved_weights_get_vector_kernels),
                                       TEST(weights_that_lie_as_they_are)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
