/* Attention's results, on every kernel. */
#include "layout/elements.h"
#include "tests/support/attention.h"

#include <float.h>

typedef nbf_attention_args args;

static void check_everywhere(args a) {
    for (const nbf_isa *isa = attention_isas(); *isa; isa++) {
        a.isa = *isa;
        assert_attention(attend(a), &a);
    }
}

static bool is_in_blocks(nbf_cache_type type) {
    return type != NBF_CACHE_F32 && type != NBF_CACHE_F16 && type != NBF_CACHE_BF16;
}

static void every_type_on_few_rows_and_many(UNUSED_STATE) {
    const int64_t rows[] = {1, 2, 3, 4, 7, 19};
    for (size_t i = 0; i < NBF_COUNT(cache_types) * NBF_COUNT(rows) * 2; i++) {
        const size_t type = i / 2 / NBF_COUNT(rows);
        args a = {.tokens = 1,
                  .keys = 65 + random_below(64),
                  .heads = rows[i / 2 % NBF_COUNT(rows)],
                  .kv_heads = 1,
                  .key_length = 64,
                  .k.type = cache_types[type],
                  .v.type = cache_types[(type + i / 2 % NBF_COUNT(rows)) % NBF_COUNT(cache_types)],
                  .precision = i % 2 ? NBF_PRECISION_INT8 : NBF_PRECISION_F32};
        in_case("types %d and %d, %d rows", a.k.type, a.v.type, (int)a.heads);
        fill_attention(&a, false);
        check_everywhere(a);
        a.k = a.v;
        check_everywhere(a);
        release_scratch();
    }
}

static void every_head_length(UNUSED_STATE) {
    const int64_t lengths[][2] = {{1, 3},     {40, 40},   {72, 72},   {80, 80},
                                  {96, 96},   {112, 112}, {128, 128}, {192, 128},
                                  {256, 256}, {320, 256}, {576, 512}, {1024, 1024}};
    for (size_t i = 0; i < 4 * NBF_COUNT(lengths); i++) {
        const int64_t *length = lengths[i / 4];
        args a = {.tokens = i % 2 ? 5 : 1,
                  .keys = 35,
                  .heads = 2,
                  .kv_heads = 1,
                  .key_length = length[0],
                  .value_length = length[1],
                  .precision = NBF_PRECISION_INT16};
        a.k.type = a.v.type = length[0] % 32 ? cache_types[i % 3] : cache_types[1 + i / 2 % 2 * 2];
        in_case("%d and %d", (int)length[0], (int)length[1]);
        fill_attention(&a, false);
        if (length[0] > length[1]) a.v = a.k; /* as in latent attention */
        check_everywhere(a);
        release_scratch();
    }
}

static float *per_head(const args *a, float size) {
    float *values = scratch((size_t)a->heads * sizeof *values);
    for (int64_t i = 0; i < a->heads; i++) values[i] = size * (1.1f + random_unit());
    return guarded(values, (size_t)a->heads * sizeof *values);
}

static int32_t *random_integers(int64_t count, int64_t least, int64_t most) {
    int32_t *values = scratch((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (int32_t)(least + random_below(most - least + 1));
    return guarded(values, (size_t)count * sizeof *values);
}

/* In runs, so that some tiles are all plain or all hidden, or else sparse. */
static void add_random_mask(args *a) {
    const nbf_type types[] = {NBF_F32, NBF_F16, NBF_BF16, NBF_U8};
    nbf_mask *m = &a->mask;
    *m = (nbf_mask){.type = PICK(types),
                    .sequences = random_below(2) * a->sequences,
                    .heads = random_below(4) ? 0 : a->heads / (random_below(2) ? 1 : a->kv_heads),
                    .tokens = !random_below(4),
                    .factors = random_below(3) ? NULL : per_head(a, 1)};
    add_mask(a);
    const int64_t run = random_below(2) ? 150 : 2, hidden = 1 + random_below(7);
    const bool biased = !random_below(3);
    for (int64_t i = 0; i < m->sequences * m->heads * m->tokens; i++)
        for (int64_t key = 0, end = 0, hides = 0; key < a->keys; key++) {
            if (key == end) {
                end += 1 + random_below(run);
                hides = random_below(8) < hidden;
            }
            set_mask(a, i / m->tokens / m->heads, i / m->tokens, i, key,
                     hides ? -INFINITY : (float)biased * random_unit());
        }
}

static args random_call(void) {
    const nbf_type floats[] = {NBF_F32, NBF_F32, NBF_F16, NBF_BF16};
    const int64_t tokens[] = {1, 1, 2, 3, 9, 37}, keys[] = {3, 70, 140, 400};
    args a = {.sequences = 1 + !random_below(3),
              .tokens = PICK(tokens),
              .keys = random_below(PICK(keys)),
              .kv_heads = 1 + random_below(2),
              .q_type = PICK(floats),
              .out_type = PICK(floats),
              .k.type = PICK(cache_types),
              .v.type = PICK(cache_types),
              .causal = random_below(2),
              .window = random_below(3) ? 0 : 1 + random_below(200),
              .scale = random_below(2) ? 0 : 0.3f * random_unit(),
              .soft_cap = random_below(4) ? 0 : 2,
              .precision = (nbf_precision)random_below(3)};
    a.heads = a.kv_heads * (1 + random_below(5));
    a.key_length = is_in_blocks(a.k.type) ? 32 : 1 + random_below(40);
    a.value_length = is_in_blocks(a.v.type) ? 32 : 1 + random_below(40);
    if (!random_below(3)) a.lengths = random_integers(a.sequences, 0, a.keys);
    if (!random_below(3)) {
        a.cache_tokens = random_below(100);
        a.rows = random_integers(a.sequences * a.keys, -10, a.cache_tokens - 1);
    }
    if (!random_below(4)) a.slopes = per_head(&a, 0.02f);
    if (!random_below(4)) a.sinks = per_head(&a, 3);
    fill_attention(&a, true);
    if (random_below(2)) add_random_mask(&a);
    return a;
}

static void any_mixture_of_features(UNUSED_STATE) {
    for (int i = 0; i < 150; i++) {
        in_case("call %d", i);
        check_everywhere(random_call());
        release_scratch();
    }
}

static void bands_may_cut_a_token_in_two(UNUSED_STATE) {
    args a = {
        .tokens = 3, .keys = 260, .heads = 100, .kv_heads = 1, .key_length = 8, .causal = true};
    a.slopes = per_head(&a, 0.02f);
    fill_attention(&a, false);
    check_everywhere(a);
}

/* Two sequences take turns in one cache, and the second's keys or values are spoilt. With `tokens`
 * each, they go together or one at a time. */
static void check_spoiling(nbf_cache_type type, int64_t tokens, int64_t turn, bool in_keys) {
    args a = {.tokens = 2 * tokens,
              .keys = 90,
              .heads = 2,
              .kv_heads = 1,
              .key_length = is_in_blocks(type) ? 64 : 40,
              .k.type = type,
              .v.type = type,
              .precision = NBF_PRECISION_INT8};
    fill_attention(&a, false);
    add_mask(&a);
    for (int64_t i = 0; i < a.tokens * a.keys; i++) {
        const int64_t token = i / a.keys, key = i % a.keys;
        if (key % turn != token % 2) set_mask(&a, 0, 0, token, key, -INFINITY);
    }
    const nbf_isa *isas = attention_isas();
    float *before[16];
    for (int i = 0; (a.isa = isas[i]); i++) before[i] = attend(a);
    for (int64_t key = 1; key < a.keys; key++)
        if (key % turn) spoil_token(&a, in_keys ? &a.k : &a.v, 0, key, key < 10 || random_below(2));
    const int64_t size = a.heads * a.value_length;
    for (int i = 0; (a.isa = isas[i]); i++) {
        const float *after = attend(a);
        for (int64_t token = 0; token < a.tokens; token += 2) {
            assert_memory_equal(after + token * size, before[i] + token * size, (size_t)size * 4);
            bool nan = false;
            for (int64_t at = 0; at < size; at++) nan |= isnan(after[(token + 1) * size + at]);
            assert_true(nan);
        }
    }
}

static void what_is_hidden_changes_no_bit(UNUSED_STATE) {
    for (size_t i = 0; i < 8 * NBF_COUNT(cache_types); i++) {
        in_case("type %d, case %zu", cache_types[i / 8], i % 8);
        check_spoiling(cache_types[i / 8], i % 2 ? 1 : 4, i / 2 % 2 ? 2 : 5, i / 4 % 2);
        release_scratch();
    }
}

static void a_nan_in_one_query_spoils_only_that(UNUSED_STATE) {
    args a = {
        .tokens = 12, .keys = 70, .heads = 1, .key_length = 32, .precision = NBF_PRECISION_INT8};
    a.k.type = a.v.type = NBF_CACHE_Q8_0;
    fill_attention(&a, false);
    ((float *)a.q)[5 * 32 + 7] = NAN;
    for (const nbf_isa *isa = attention_isas(); (a.isa = *isa); isa++) {
        const float *out = attend(a);
        for (int64_t i = 0; i < results_in(&a); i++) assert_int_equal(!!isnan(out[i]), i / 32 == 5);
    }
}

static void huge_scores_do_not_overflow(UNUSED_STATE) {
    const float scales[] = {2e3f, -2e3f, 1e30f};
    for (size_t i = 0; i < 2 * NBF_COUNT(scales); i++) {
        args a = {.tokens = i % 2 ? 10 : 1, .keys = 300, .heads = 1, .key_length = 32};
        a.scale = scales[i / 2];
        fill_attention(&a, false);
        for (int64_t at = 0; at < a.tokens * 32; at++) ((float *)a.q)[at] = at % 32 ? 0 : 5;
        for (int64_t key = 0; key < a.keys; key++)
            ((float *)a.k.data)[32 * key] = key == 200 ? 1 : key == 17 ? -1 : 0.5f * random_unit();
        const float *winner = (const float *)a.v.data + 32 * (a.scale > 0 ? 200 : 17);
        for (const nbf_isa *isa = attention_isas(); (a.isa = *isa); isa++)
            assert_same_floats(attend(a) + 32 * (a.tokens - 1), winner, 32);
    }
}

/* In f16, a sum of these would pass 65504. transformers hides keys with -FLT_MAX. */
static void equal_scores_give_the_mean(UNUSED_STATE) {
    args a = {.tokens = 2, .keys = 4096, .heads = 1, .key_length = 8, .v.type = NBF_CACHE_F16};
    fill_attention(&a, false);
    add_mask(&a);
    memset((void *)a.q, 0, 8 * sizeof(float));
    for (int64_t i = 0; i < a.keys * 8; i++)
        nbf_narrow((void *)a.v.data, NBF_F16, i, &(float){i < a.keys * 4 ? 1024 : 3072}, 1);
    for (int64_t key = 0; key < a.keys; key++) set_mask(&a, 0, 0, 1, key, -FLT_MAX);
    for (const nbf_isa *isa = attention_isas(); (a.isa = *isa); isa++) {
        const float *out = attend(a);
        for (int i = 0; i < 16; i++) assert_true(out[i] == 2048);
    }
}

/* A full tile of the lowest codes, with equal weights, makes the largest sums. */
static void extreme_codes_fit_the_integers(UNUSED_STATE) {
    for (int rows = 1; rows < 20; rows += 12) {
        args a = {.tokens = rows, .keys = 64, .heads = 1, .key_length = 32, .scale = 1e-3f};
        a.precision = NBF_PRECISION_INT16;
        a.k.type = a.v.type = NBF_CACHE_Q8_0;
        fill_attention(&a, false);
        a.v = a.k;
        for (int i = 0; i < rows * 32; i++) ((float *)a.q)[i] = i / 32 % 2 ? 3 : -3;
        for (int64_t key = 0; key < a.keys; key++)
            nbf_narrow(memset((uint8_t *)a.k.data + 34 * key, 0x80, 34), NBF_F16, 0,
                       &(float){rows > 1 ? 65504 : 0x1p-24f}, 1);
        const float expected = rows > 1 ? -128.0f * 65504 : -0x1p-17f;
        for (const nbf_isa *isa = attention_isas(); (a.isa = *isa); isa++) {
            const float *out = attend(a);
            for (int i = 0; i < rows * 32; i++) assert_true(fabsf(out[i] / expected - 1) < 1e-6f);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_type_on_few_rows_and_many), TEST(every_head_length),
        TEST(any_mixture_of_features),         TEST(bands_may_cut_a_token_in_two),
        TEST(what_is_hidden_changes_no_bit),   TEST(a_nan_in_one_query_spoils_only_that),
        TEST(huge_scores_do_not_overflow),     TEST(equal_scores_give_the_mean),
        TEST(extreme_codes_fit_the_integers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
