/* Attention's threads, workspace and arguments. */
#include "tests/support/attention.h"
#include "tests/support/calls.h"

#include <fenv.h>

typedef nbf_attention_args args;

static nbf_attention_plan plan_of(args a) {
    nbf_attention_plan plan = NBF_INIT(nbf_attention_plan);
    a.size = sizeof a;
    OK(nbf_attention_query(&a, &plan, &error));
    return plan;
}

static void threads_change_no_bit(UNUSED_STATE) {
    const int64_t shapes[][4] = {
        {1, 1500, 24, 6}, {2, 700, 8, 8}, {70, 300, 8, 2}, {1, 1100, 40, 1}};
    for (size_t i = 0; i < 2 * NBF_COUNT(shapes); i++) {
        const int64_t *shape = shapes[i / 2];
        args a = {.tokens = shape[0], .keys = shape[1], .heads = shape[2], .kv_heads = shape[3]};
        a.key_length = 64;
        a.causal = true;
        a.k.type = a.v.type = i % 2 ? NBF_CACHE_Q8_0 : NBF_CACHE_F16;
        a.precision = NBF_PRECISION_INT8;
        a.threads = 1;
        fill_attention(&a, false);
        const float *alone = attend(a);
        assert_attention(alone, &a);
        a.threads = 2;
        assert_same_floats(attend(a), alone, results_in(&a));
        for (a.threads = 3; a.threads < 100; a.threads = 2 * a.threads - 1) {
            size_t tasks = 0;
            a.parallel_for = shuffled_pool;
            a.pool = &tasks;
            in_case("shape %zu on %d threads", i, a.threads);
            assert_same_floats(attend(a), alone, results_in(&a));
            assert_true(tasks >= 3);
        }
        release_scratch();
    }
}

static void one_query_has_work_for_64_threads(UNUSED_STATE) {
    args a = {.tokens = 1, .keys = 8192, .heads = 32, .kv_heads = 8, .key_length = 128};
    a.threads = 64;
    a.parallel_for = shuffled_pool;
    assert_int_equal(plan_of(a).threads, 64);
    a.heads = 16;
    a.kv_heads = 1;
    a.key_length = 576;
    assert_int_equal(plan_of(a).threads, 64);
    a.keys = a.heads = 1;
    assert_int_equal(plan_of(a).threads, 1);
}

static void the_workspace_stops_growing(UNUSED_STATE) {
    for (int i = 0; i < 40; i++) {
        args a = {.tokens = 1 + random_below(i % 2 ? 600 : 3), .kv_heads = 1 + random_below(8)};
        a.heads = a.kv_heads * (1 + random_below(8));
        a.key_length = 128;
        a.threads = 4;
        a.keys = 32768;
        const size_t most = plan_of(a).workspace_bytes;
        size_t before = 0;
        for (a.keys = 0; a.keys < 1 << 22; a.keys += 1 + a.keys / 7) {
            const size_t bytes = plan_of(a).workspace_bytes;
            assert_true(bytes >= before && bytes < 12 << 20);
            assert_true(a.keys < 32768 || bytes == most);
            before = bytes;
        }
    }
}

static void a_small_workspace_gets_fewer_threads(UNUSED_STATE) {
    size_t tasks = 0;
    args a = {.tokens = 40, .keys = 200, .heads = 8, .key_length = 32, .threads = 2};
    a.parallel_for = shuffled_pool;
    a.pool = &tasks;
    fill_attention(&a, false);
    const float *expected = attend(a);
    a.workspace = guarded_nans(a.workspace_bytes = plan_of(a).workspace_bytes);
    a.out = guarded_nans((size_t)results_in(&a) * sizeof(float));
    a.threads = 8;
    tasks = 0;
    OK(nbf_attention(&a, &error));
    assert_int_equal(tasks, 2);
    assert_same_floats(a.out, expected, results_in(&a));
}

/* A guard page comes after the first 100. */
static void hidden_keys_are_not_read(UNUSED_STATE) {
    for (int way = 0; way < 3; way++) {
        args a = {.tokens = 3, .keys = 100, .heads = 4, .kv_heads = 1, .key_length = 32};
        fill_attention(&a, false);
        const float *expected = attend(a);
        a.k.strides.sequence = a.v.strides.sequence = 0;
        a.keys = 1 << 16;
        int32_t *rows = scratch((size_t)a.keys * sizeof *rows);
        if (way == 0) a.lengths = (const int32_t *)memcpy(rows, &(int32_t){100}, sizeof *rows);
        if (way == 1) add_mask(&a);
        for (int64_t key = 0; way && key < a.keys; key++) {
            rows[key] = key < 100 ? (int32_t)key : -1;
            for (int token = 0; way == 1 && key >= 100 && token < 3; token++)
                set_mask(&a, 0, 0, token, key, -INFINITY);
        }
        a.rows = way == 2 ? rows : NULL;
        a.cache_tokens = 100;
        const float *out = attend(a);
        for (int64_t i = 0; i < results_in(&a); i++)
            assert_true(fabsf(out[i] - expected[i]) < 1e-6f);
    }
}

static void the_host_float_mode_changes_nothing(UNUSED_STATE) {
    args a = {.tokens = 5, .keys = 300, .heads = 3, .key_length = 96, .out_type = NBF_F32};
    a.k.type = NBF_CACHE_Q4_0;
    a.precision = NBF_PRECISION_INT16;
    fill_attention(&a, false);
    const float *expected = attend(a);
    fesetround(FE_UPWARD);
    const float *out = attend(a);
    const int after = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(after, FE_UPWARD);
    assert_same_floats(out, expected, results_in(&a));
}

static void defaults_are_dense_and_nothing_needs_aligning(UNUSED_STATE) {
    args a = {.sequences = 2, .tokens = 3, .keys = 9, .heads = 2, .key_length = 32};
    const float sinks[] = {1, 2};
    const int32_t lengths[] = {9, 4};
    a.sinks = a.slopes = sinks;
    a.lengths = lengths;
    args bare = a;
    fill_attention(&a, false);
    const size_t bytes = (size_t)results_in(&a) * sizeof(float);
    bare.size = sizeof bare;
    bare.q = shifted(a.q, bytes, 1);
    bare.k.data = shifted(a.k.data, 3 * bytes, 3);
    bare.v.data = shifted(a.v.data, 3 * bytes, 5);
    bare.sinks = bare.slopes = shifted(sinks, sizeof sinks, 1);
    bare.lengths = shifted(lengths, sizeof lengths, 1);
    bare.out = shifted(scratch(bytes), bytes, 7);
    bare.workspace_bytes = plan_of(bare).workspace_bytes;
    bare.workspace = shifted(scratch(bare.workspace_bytes), bare.workspace_bytes, 1);
    OK(nbf_attention(&bare, &error));
    assert_memory_equal(bare.out, attend(a), bytes);
}

static void the_plan_names_what_runs(UNUSED_STATE) {
    args a = {.heads = 1, .key_length = 32, .k.type = NBF_CACHE_IQ4_NL, .v.type = NBF_CACHE_BF16};
    a.isa = NBF_ISA_SCALAR;
    a.precision = NBF_PRECISION_INT8;
    assert_string_equal(plan_of(a).kernel, "iq4_nl-bf16-f32-scalar");
    a.isa = NBF_ISA_AVX2;
    if (nbf_isa_available(a.isa)) assert_string_equal(plan_of(a).kernel, "iq4_nl-bf16-int16-avx2");
    a.isa = NBF_ISA_BEST;
    a.precision = NBF_PRECISION_F32;
    assert_int_equal(plan_of(a).precision, NBF_PRECISION_F32);
    assert_int_equal(plan_of(a).isa == NBF_ISA_SCALAR, nbf_isa_best() == NBF_ISA_SCALAR);
}

#define REFUSED_WITH(change, status, words) \
    do { \
        args a = sound; \
        a.change; \
        REFUSED(nbf_attention(&a, &error), status, words); \
    } while (0)

static void bad_arguments_are_named_and_nothing_is_written(UNUSED_STATE) {
    args sound = {.sequences = 2, .tokens = 2, .keys = 2, .heads = 4, .key_length = 32};
    const int32_t numbers[] = {0, 1, -1, 2};
    sound.k.type = NBF_CACHE_Q8_0;
    sound.cache_tokens = 2;
    fill_attention(&sound, false);
    add_mask(&sound);
    sound.workspace = scratch(sound.workspace_bytes = plan_of(sound).workspace_bytes);
    const float *out = sound.out = guarded_nans((size_t)results_in(&sound) * sizeof(float));
    REFUSED(nbf_attention(NULL, &error), NBF_INVALID, "args");
    REFUSED(nbf_attention_query(&sound, NULL, &error), NBF_INVALID, "plan");
    REFUSED_WITH(size = 8, NBF_INVALID, "size");
    REFUSED_WITH(tokens = -1, NBF_INVALID, "tokens is -1");
    REFUSED_WITH(keys = INT64_MAX, NBF_UNSUPPORTED, "keys is");
    REFUSED_WITH(heads = 0, NBF_INVALID, "heads is 0");
    REFUSED_WITH(kv_heads = 3, NBF_INVALID, "kv_heads is 3, which does not divide 4");
    REFUSED_WITH(key_length = 1056, NBF_UNSUPPORTED, "at most 1024");
    REFUSED_WITH(key_length = 16, NBF_INVALID, "k's heads of 16 are not whole blocks");
    REFUSED_WITH(window = -2, NBF_INVALID, "window is -2");
    REFUSED_WITH(q_type = NBF_I8, NBF_INVALID, "q_type 4");
    REFUSED_WITH(v.type = (nbf_cache_type)12, NBF_UNSUPPORTED, "v's type 12");
    REFUSED_WITH(k.strides.token = 40, NBF_INVALID, "k has a stride of 40");
    REFUSED_WITH(q_strides.head = -32, NBF_INVALID, "negative");
    REFUSED_WITH(v.strides.sequence = INT64_MAX, NBF_UNSUPPORTED, "v spans");
    REFUSED_WITH(out_strides.token = 100, NBF_INVALID, "out's rows overlap");
    REFUSED_WITH(out_strides.token = 32, NBF_INVALID, "out's rows overlap");
    REFUSED_WITH(mask.type = NBF_I4, NBF_INVALID, "the mask's type 6");
    REFUSED_WITH(mask.heads = 3, NBF_INVALID, "mask.heads is 3");
    REFUSED_WITH(scale = NAN, NBF_INVALID, "must be finite");
    REFUSED_WITH(soft_cap = -1, NBF_INVALID, "not negative");
    REFUSED_WITH(precision = (nbf_precision)3, NBF_INVALID, "not a precision");
    REFUSED_WITH(isa = (nbf_isa)99, NBF_INVALID, "not an instruction set");
    REFUSED_WITH(threads = -1, NBF_INVALID, "threads -1");
    REFUSED_WITH(q = NULL, NBF_INVALID, "q is NULL");
    REFUSED_WITH(v.data = NULL, NBF_INVALID, "v.data is NULL");
    REFUSED_WITH(lengths = numbers + 1, NBF_INVALID, "lengths[1] is -1, and must be at least 0");
    REFUSED_WITH(rows = numbers, NBF_INVALID, "rows[3] is 2, and can be at most 1");
    REFUSED_WITH(workspace_bytes = 100, NBF_INVALID, "the workspace has 100 bytes");
    OK(nbf_attention(&(args){.size = sizeof sound, .heads = 1, .key_length = 1}, &error));
    for (int64_t i = 0; i < results_in(&sound); i++) assert_true(isnan(out[i]));
    OK(nbf_attention(&sound, &error));
    assert_attention(out, &sound);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(threads_change_no_bit),
                                       TEST(one_query_has_work_for_64_threads),
                                       TEST(the_workspace_stops_growing),
                                       TEST(a_small_workspace_gets_fewer_threads),
                                       TEST(hidden_keys_are_not_read),
                                       TEST(the_host_float_mode_changes_nothing),
                                       TEST(defaults_are_dense_and_nothing_needs_aligning),
                                       TEST(the_plan_names_what_runs),
                                       TEST(bad_arguments_are_named_and_nothing_is_written)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
