/* Kinds of fault that quantized kernels are known to ship with. Tails and guard pages are in
 * test_kernels.c, task coverage in test_threads.c, and folds in test_fold.c. */
#include "tests/support/compact.h"
#include "tests/support/products.h"

#include <fenv.h>
#include <float.h>

static float *filled(int64_t count, float value) {
    float *x = scratch((size_t)count * sizeof *x);
    for (int64_t i = 0; i < count; i++) x[i] = value;
    return x;
}

static void check_precisions(const nbf_tensor *t, const float *x, int64_t m, int group) {
    nbf_weights *w = pack(t, NBF_NK);
    for (int p = 0; p < (t->super_scale.type ? 4 : 3); p++) {
        nbf_matmul_args args = args_for(x, m, precisions[nbf_min(p, 2)]);
        args.flags = p == 3 ? NBF_MATMUL_SUPER_BLOCKS : 0;
        args.activation_block = group;
        check_all_kernels(t, w, args);
    }
    nbf_weights_destroy(w);
}

static void extreme_codes_do_not_saturate(UNUSED_STATE) {
    enum { K = 512 };
    const uint8_t extremes[] = {0x00, 0xff, 0x80, 0x7f, 0x88, 0x77};
    /* The third row fills the low term of int16 too. */
    float *x = filled((int64_t)4 * K, 127);
    for (int k = 0; k < K; k++) {
        x[K + k] = -127;
        x[2 * K + k] = k % 32 ? 126.4999f : 127;
        x[3 * K + k] = -x[2 * K + k];
    }
    for (int type = 0; type < 4; type++) {
        const nbf_tensor t = random_weight(code_types[type], 6, K, 256);
        for (size_t n = 0; n < 6; n++)
            memset((uint8_t *)t.data + n * t.bytes / 6, extremes[n], t.bytes / 6);
        in_case("%s", nbf_type_name(t.type));
        check_precisions(&t, x, 4, 32);
        check_precisions(&t, x, 4, 256);
        check_precisions(&t, x, 1, 32);
    }
}

static void huge_and_tiny_activations(UNUSED_STATE) {
    const float sizes[] = {7e4f, 1e7f, 1e30f, 0, 1e-30f, FLT_MIN, 1e-41f, 3e-43f, FLT_TRUE_MIN};
    nbf_tensor t = random_weight(NBF_U4, 17, 64, 32);
    add_offsets(&t, NBF_OFFSET_ADDED, NBF_F16);
    for (size_t i = 0; i < NBF_COUNT(sizes); i++) {
        in_case("size %g", sizes[i]);
        check_precisions(&t, random_stream(NBF_F32, 128, sizes[i]), 2, 0);
        check_precisions(&t, filled(64, sizes[i]), 1, 0);
        const nbf_tensor super = super_weight((int)i % NBF_NO_SUPER_TYPE, 3, 256);
        check_precisions(&super, random_stream(NBF_F32, 512, sizes[i]), 2, 0);
        check_precisions(&super, filled(256, sizes[i]), 1, 0);
    }
}

static void zero_and_subnormal_scales(UNUSED_STATE) {
    const float tiny[] = {0x1p-149f, 0x1p-24f, 0x1p-133f};
    for (int type = 0; type < 3; type++) {
        nbf_tensor t = {.type = NBF_I8,
                        .rank = 2,
                        .shape = {3, 64},
                        .scale = {.type = float_types[type], .block = {1, 32}}};
        fill_tensor(&t);
        for (int i = 0; i < 4; i++)
            set_element(t.scale.type, (void *)t.scale.data, i, i < 2 ? 0 : tiny[type]);
        check_precisions(&t, random_stream(NBF_F32, 64, 1), 1, 0);
        check_precisions(&t, random_stream(NBF_F32, 128, 1), 2, 0);
    }
}

/* Half of the least E8M0 scale, which E2M1 needs, is subnormal. */
static void the_least_minifloat_scales(UNUSED_STATE) {
    for (size_t i = 1; i < NBF_COUNT(minifloat_types); i++) {
        nbf_tensor t = {.type = NBF_F4_E2M1,
                        .rank = 2,
                        .shape = {4, 64},
                        .scale = {.type = minifloat_types[i], .block = {1, 32}}};
        fill_tensor(&t);
        t.scale.data = (uint8_t[]){0, 0, 1, 1, 2, 2, 3, 3};
        in_case("%s", description_of(&t));
        check_precisions(&t, random_stream(NBF_F32, 64, 1e20f), 1, 0);
        check_precisions(&t, random_stream(NBF_F32, 320, 1e20f), 5, 0);
    }
}

static void non_finite_values_stay_in_their_row(UNUSED_STATE) {
    enum { M = 5, N = 18, K = 70, STRIDE = 75 };
    const float poisons[] = {NAN, INFINITY, -INFINITY};
    const nbf_tensor t = random_weight(NBF_I4, N, K, 32);
    nbf_weights *both[] = {pack(&t, NBF_NK), borrow(&t, NBF_NK)};
    for (int round = 0; round < 18; round++) {
        float *x = filled((int64_t)M * STRIDE, NAN);
        for (int i = 0; i < M * K; i++) x[i / K * STRIDE + i % K] = random_unit();
        nbf_matmul_args args = args_for(x, M, precisions[round % 3]);
        args.x_stride = STRIDE;
        const int row = round % M;
        for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
            float *victim = x + (int64_t)row * STRIDE + random_below(K);
            float *clean = multiply(*k, both[round / 9], args);
            assert_product(clean, &t, both[round / 9], args);
            *victim = poisons[round / 3 % 3];
            const float *y = multiply(*k, both[round / 9], args);
            *victim = 0;
            for (int i = 0; i < M * N; i++)
                CHECK(i / N == row ? !isfinite(y[i]) : y[i] == clean[i],
                      "%s, round %d: y[%d] is %g", nbf_isa_name((*k)->isa), round, i, y[i]);
        }
    }
    nbf_weights_destroy(both[0]);
    nbf_weights_destroy(both[1]);
}

static void every_block_length_is_right(UNUSED_STATE) {
    for (int64_t block = 1; block <= 130; block++) {
        in_case("block %" PRId64, block);
        const nbf_tensor t = random_weight(code_types[block % 4], 3, 2 * block + 5, block);
        nbf_weights *w = pack(&t, NBF_NK);
        assert_int_equal(w->interleaved, block % 16 == 0);
        check_all_kernels(&t, w,
                          args_for(random_stream(NBF_F32, t.shape[1], 1), 1, NBF_PRECISION_INT8));
        nbf_weights_destroy(w);
        release_scratch();
    }
}

static void ties_round_to_even_everywhere(UNUSED_STATE) {
    nbf_tensor t = random_weight(NBF_I8, 32, 32, 0);
    float x[32], whole[32], fine[32], finest[32];
    memset((void *)t.data, 0, t.bytes);
    for (int i = 0; i < 32; i++) {
        set_element(NBF_I8, (void *)t.data, i * 33, 1);
        set_element(NBF_F16, (void *)t.scale.data, i, 1);
        x[i] = i ? (float)i - 16.5f : 127;
        whole[i] = i ? (float)(i - 16 - i % 2) : 127;
        fine[i] = i ? 3 + x[i] / 256 : 127;
        finest[i] = i ? 3 + whole[i] / 256 : 127;
    }
    nbf_weights *w = pack(&t, NBF_NK);
    assert_same_floats(check_all_kernels(&t, w, args_for(x, 1, NBF_PRECISION_INT8)), whole, 32);
    assert_same_floats(check_all_kernels(&t, w, args_for(fine, 1, NBF_PRECISION_INT16)), finest,
                       32);
    nbf_weights_destroy(w);
}

static void nothing_needs_alignment(UNUSED_STATE) {
    enum { M = 3, N = 40, K = 160 };
    nbf_tensor t = random_weight(NBF_U4, N, K, 32);
    add_offsets(&t, NBF_OFFSET_ADDED, NBF_F32);
    add_order(&t, 1);
    const float *x = random_stream(NBF_F32, (int64_t)M * K, 1),
                *bias = random_stream(NBF_F32, N, 1);
    for (size_t shift = 1; shift <= 6; shift++) {
        nbf_tensor moved = t;
        moved.data = shifted(t.data, t.bytes, shift);
        moved.scale.data = shifted(t.scale.data, t.scale.bytes, shift);
        moved.offset.data = shifted(t.offset.data, t.offset.bytes, shift);
        moved.order = shifted(t.order, sizeof(int32_t) * K, shift);
        nbf_weights *aligned = (shift % 3 ? pack : borrow)(&t, NBF_NK), *w = NULL;
        if (shift % 3) {
            const size_t bytes = (size_t)aligned->plane_start[NBF_PARTS];
            void *packed = shifted(scratch(bytes), bytes, shift);
            OK(nbf_weights_pack_into(&moved, NULL, packed, bytes, &error));
            OK(nbf_weights_open(packed, bytes, &w, &error));
        } else {
            w = borrow(&moved, NBF_NK);
        }
        for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
            nbf_matmul_args args = args_for(x, M, precisions[shift / 2 % 3]);
            args.bias = bias;
            const float *expected = multiply(*k, aligned, args);
            add_workspace(w, &args);
            args.x = shifted(x, sizeof(float) * M * K, shift);
            args.y = shifted(x, sizeof(float) * M * N, shift);
            args.bias = shifted(bias, sizeof(float) * N, shift);
            args.workspace = shifted(args.workspace, args.workspace_bytes, shift);
            OK(nbf_matmul_on(*k, w, &args, &error));
            assert_memory_equal(args.y, expected, sizeof(float) * M * N);
        }
        nbf_weights_destroy(aligned);
        nbf_weights_destroy(w);
    }
}

static void check_shifted(const weight_family *f, int member) {
    const nbf_tensor t = f->make(member, 18, 70);
    const size_t shift = 1 + (size_t)random_below(15);
    nbf_weights *aligned = pack(&t, NBF_NK), *w = NULL;
    const size_t bytes = info_of(aligned).bytes;
    OK(nbf_weights_open(shifted(aligned->packed, bytes, shift), bytes, &w, &error));
    in_case("%s", description_of(&t));
    for (int round = 0; round < 4; round++) {
        const int64_t m = round % 2 ? 5 : 1;
        nbf_matmul_args args = args_for(random_stream(NBF_F32, m * w->k, 1), m,
                                        round < 2 ? NBF_PRECISION_F32 : NBF_PRECISION_INT8);
        args.flags = NBF_MATMUL_SUPER_BLOCKS;
        add_workspace(w, &args);
        args.workspace = shifted(args.workspace, args.workspace_bytes, shift);
        for (const nbf_kernels *const *k = runnable_kernels(); *k; k++)
            assert_same_floats(multiply(*k, w, args), multiply(*k, aligned, args), m * w->n);
    }
    nbf_weights_destroy(aligned);
    nbf_weights_destroy(w);
}

static void compact_weights_need_none_either(UNUSED_STATE) { for_each_member(check_shifted, 13); }

static void flush_to_zero(void) {
#if defined(__x86_64__)
    nbf_float_mode_leave(nbf_float_mode_enter() | 0x8040);
#elif defined(__aarch64__)
    nbf_float_mode_leave(nbf_float_mode_enter() | 1 << 24);
#endif
}

static void the_host_float_mode_changes_nothing(UNUSED_STATE) {
    nbf_tensor t = {
        .type = NBF_I4, .rank = 2, .shape = {20, 64}, .scale = {.type = NBF_F32, .block = {1, 32}}};
    fill_tensor(&t);
    set_element(NBF_F32, (void *)t.scale.data, 0, 0x1p-140f);
    const float *x = random_stream(NBF_F32, 128, 1e-37f), *values = values_of(&t);
    nbf_weights *w = pack(&t, NBF_NK);
    for (int p = 0; p < 3; p++) {
        const float *expected = multiply(NULL, w, args_for(x, 2, precisions[p]));
        fesetround(FE_UPWARD);
        flush_to_zero();
        const float *y = multiply(NULL, w, args_for(x, 2, precisions[p])), *again = dequantized(&t);
        const float *defined = multiply(runnable_kernels()[0], w, args_for(x, 2, precisions[p]));
        volatile float one = 1, small = 0x1p-40f;
        const volatile bool still_upward = one + small > 1;
        fesetenv(FE_DFL_ENV);
        (void)nbf_float_mode_enter();
        assert_true(still_upward);
        assert_same_floats(y, expected, 40);
        if (precisions[p] != NBF_PRECISION_F32) assert_same_floats(defined, expected, 40);
        assert_same_floats(again, values, element_count(&t));
    }
    nbf_weights_destroy(w);
}

static void nor_does_it_change_compact_tensors(UNUSED_STATE) {
    nbf_tensor t = {.type = NBF_U1,
                    .rank = 2,
                    .shape = {2, 32},
                    .scale = {.type = NBF_F8_E8M0, .block = {1, 0}},
                    .super_scale.type = NBF_F32,
                    .table.type = NBF_F32};
    fill_tensor(&t);
    t.scale.data = (uint8_t[]){0, 140};
    for (int subnormal = 0; subnormal < 2; subnormal++) {
        t.table.data = (float[]){3, subnormal ? 0x1p-140f : -5};
        const float *values = values_of(&t);
        fesetround(FE_UPWARD);
        flush_to_zero();
        const nbf_tensor wide = widened(&t);
        nbf_weights *w = pack(&t, NBF_NK);
        fesetenv(FE_DFL_ENV);
        (void)nbf_float_mode_enter();
        assert_same_floats(values_of(&wide), values, 64);
        assert_reads_back(w, &t);
        assert_int_equal(w->class, subnormal ? NBF_CLASS_LOOKUP : NBF_CLASS_INT_TABLE);
        nbf_weights_destroy(w);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(extreme_codes_do_not_saturate),       TEST(huge_and_tiny_activations),
        TEST(zero_and_subnormal_scales),           TEST(the_least_minifloat_scales),
        TEST(non_finite_values_stay_in_their_row), TEST(every_block_length_is_right),
        TEST(ties_round_to_even_everywhere),       TEST(nothing_needs_alignment),
        TEST(compact_weights_need_none_either),    TEST(the_host_float_mode_changes_nothing),
        TEST(nor_does_it_change_compact_tensors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
