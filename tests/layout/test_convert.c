/* Importers and exporters, beyond the golden vectors. */
#include "tests/support/products.h"

static void matmulnbits_round_trips(UNUSED_STATE) {
    const int64_t blocks[] = {0, 16, 32, 96, 512};
    for (int round = 0; round < 120; round++) {
        in_case("round %d", round);
        nbf_tensor t = random_weight(code_types[round % 4], 1 + random_below(9),
                                     1 + random_below(600), PICK(blocks));
        if (round % 3) add_offsets(&t, NBF_OFFSET_SUBTRACTED, round % 3 == 1 ? t.type : NBF_BF16);
        for (int64_t i = 0; t.offset.type == NBF_BF16 && i < block_count(&t, &t.offset); i++)
            set_element(NBF_BF16, (void *)t.offset.data, i, (float)random_below(64) / 8);
        if (round % 5 == 0) add_order(&t, 1);
        nbf_foreign f = NBF_INIT(nbf_foreign);
        nbf_tensor back = NBF_INIT(nbf_tensor);
        OK(nbf_export_matmulnbits(&t, &f, &error));
        assert_int_equal(!f.offsets.data, !t.offset_kind && nbf_is_signed(t.type));
        assert_true(!f.groups.data || !f.offsets.data || f.offsets.type == NBF_F32);
        OK(nbf_import(&f, &back, &error));
        assert_same_floats(dequantized(&back), values_of(&t), element_count(&t));
        nbf_tensor_release(&back);
        nbf_foreign_release(&f);
    }
}

static void exports_decline_what_is_not_exact(UNUSED_STATE) {
    uint8_t out[4 * 34] = {0};
    nbf_foreign f = NBF_INIT(nbf_foreign);
    nbf_tensor t = random_weight(NBF_I8, 2, 64, 32), fine = random_weight(NBF_I4, 2, 64, 8),
               ragged = random_weight(NBF_I4, 2, 40, 32);
    REFUSED(nbf_export_gguf(&t, 2, out, sizeof out, &error), NBF_DECLINED, "4 bits cannot hold");
    REFUSED(nbf_export_gguf(&t, 12, out, sizeof out, &error), NBF_UNSUPPORTED, "type 12");
    REFUSED(nbf_export_gguf(&t, 8, out, 135, &error), NBF_INVALID, "take 136");
    REFUSED(nbf_export_gguf(&ragged, 2, out, sizeof out, &error), NBF_DECLINED, "have 40");
    REFUSED(nbf_export_matmulnbits(&fine, &f, &error), NBF_DECLINED, "runs of 16");
    t.scale = (nbf_grid){.type = NBF_F32, .block = {1}, .data = (float[]){1, 0.1f}};
    REFUSED(nbf_export_gguf(&t, 8, out, sizeof out, &error), NBF_DECLINED, "element 64 is no f16");
    t.offset = (nbf_grid){.type = NBF_F32, .data = (float[]){1e-9f}};
    t.offset_kind = NBF_OFFSET_SUBTRACTED;
    REFUSED(nbf_export_matmulnbits(&t, &f, &error), NBF_DECLINED, "would round");
    t.offset_kind = NBF_OFFSET_ADDED;
    REFUSED(nbf_export_matmulnbits(&t, &f, &error), NBF_DECLINED, "no added offsets");
    assert_memory_equal(out, scratch(sizeof out), sizeof out);
    assert_null(f.codes.data);
}

static void uneven_groups_and_two_bits(UNUSED_STATE) {
    const float scales[] = {1, 2}, zeros[] = {0, 0.5f};
    int32_t groups[32] = {[3] = 1, [30] = 1};
    float expected[32];
    for (int k = 0; k < 32; k++)
        expected[k] = scales[groups[k]] * ((float)(k % 4) - zeros[groups[k]]);
    nbf_foreign f = {.size = sizeof f,
                     .scheme = NBF_SCHEME_MATMULNBITS,
                     .bits = 2,
                     .n = 1,
                     .k = 32,
                     .block = 16,
                     .codes = {0, memset(scratch(8), 0xe4, 8), 8},
                     .scales = {NBF_F32, scales, 8},
                     .offsets = {NBF_F32, zeros, 8},
                     .groups = {0, groups, sizeof groups}};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_import(&f, &t, &error));
    assert_same_floats(dequantized(&t), expected, 32);
    nbf_tensor_release(&t);

    groups[5] = 2;
    REFUSED(nbf_import(&f, &t, &error), NBF_INVALID, "g_idx[5] = 2 is not in [0, 2)");
    f.scales.bytes = 4;
    REFUSED(nbf_import(&f, &t, &error), NBF_INVALID,
            "MatMulNBits of 2 bits, N 1, K 32, block 16: scales has 4 bytes, not 8");
    f.block = 24;
    REFUSED(nbf_import(&f, &t, &error), NBF_INVALID, "not a power of two");
    f.bits = 3;
    REFUSED(nbf_import(&f, &t, &error), NBF_UNSUPPORTED, "3 bits");
    REFUSED(nbf_import_gguf(15, 1, (int64_t[]){256}, scratch(292), 292, &t, &error),
            NBF_UNSUPPORTED, "Q8_K");
    REFUSED(nbf_import_gguf(2, 1, (int64_t[]){48}, scratch(27), 27, &t, &error), NBF_INVALID,
            "rows of 48");
    REFUSED(nbf_import_gguf(2, 1, (int64_t[]){64}, scratch(18), 18, &t, &error), NBF_INVALID,
            "takes 36 bytes");
    assert_null(t.data);
}

/* Readers disagree on a stored field of all ones. It wraps to 0, and does not carry. */
static void gptq_zero_points_wrap_per_field(UNUSED_STATE) {
    const uint32_t zeros = 0x6543210f;
    const float scales[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    const nbf_foreign f = {.size = sizeof f,
                           .scheme = NBF_SCHEME_GPTQ,
                           .bits = 4,
                           .n = 8,
                           .k = 8,
                           .codes = {0, scratch(32), 32},
                           .scales = {NBF_F32, scales, 32},
                           .offsets = {0, &zeros, 4}};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_import(&f, &t, &error));
    for (int n = 0; n < 8; n++) assert_true(dequantized(&t)[8 * n] == (float)-n);
    nbf_tensor_release(&t);
}

/* Two words of codes for each feature. The first zero point's carry stops where a word does. */
static void gptq_words_of_any_width(UNUSED_STATE) {
    enum { N = 16 };
    const uint64_t zeros = 0x77777777ffffffef;
    float scales[N];
    for (int n = 0; n < N; n++) scales[n] = 1;
    nbf_foreign f = {.size = sizeof f,
                     .scheme = NBF_SCHEME_GPTQ_BORROWING,
                     .bits = 4,
                     .n = N,
                     .scales = {NBF_F32, scales, sizeof scales},
                     .offsets = {0, &zeros, sizeof zeros}};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    for (f.word_bits = 8; f.word_bits <= 64; f.word_bits *= 2) {
        const int fields = f.word_bits / 4;
        const uint8_t *codes = random_stream(NBF_U4, 2 * N * fields, 0);
        f.k = 2 * fields;
        f.codes = (nbf_buffer){0, codes, (size_t)(N * fields)};
        OK(nbf_import(&f, &t, &error));
        const float *values = dequantized(&t);
        for (int i = 0; i < N * f.k; i++) {
            const int n = i / (int)f.k, k = i % (int)f.k;
            const uint64_t word = (zeros >> n / fields * f.word_bits) + 0x1111111111111111;
            const float code = nbf_get(NBF_U4, codes, (k / fields * N + n) * fields + k % fields);
            assert_true(values[i] == code - (float)(word >> n % fields * 4 & 15));
        }
        nbf_tensor_release(&t);
    }
    REFUSED(nbf_import(&f, &t, &error), NBF_INVALID, "no words of 128 bits");
    f.scheme = NBF_SCHEME_AWQ;
    f.word_bits = 16;
    REFUSED(nbf_import(&f, &t, &error), NBF_INVALID, "no words of 16 bits");
}

static void compressed_tensors_with_plain_zero_points_and_g_idx(UNUSED_STATE) {
    const uint32_t codes = 0xfedc3210; /* signed codes plus 8 */
    const int32_t groups[8] = {1, 0, 1, 0, 0, 1, 1, 0};
    const float scales[] = {1, 2}, signed_codes[8] = {-8, -7, -6, -5, 4, 5, 6, 7};
    const int8_t zeros[] = {-8, 3};
    float expected[8];
    for (int k = 0; k < 8; k++)
        expected[k] = scales[groups[k]] * (signed_codes[k] - (float)zeros[groups[k]]);
    const nbf_foreign f = {.size = sizeof f,
                           .scheme = NBF_SCHEME_COMPRESSED_TENSORS,
                           .bits = 4,
                           .n = 1,
                           .k = 8,
                           .block = 4,
                           .codes = {0, &codes, 4},
                           .scales = {NBF_F32, scales, 8},
                           .offsets = {NBF_I8, zeros, 2},
                           .groups = {0, groups, sizeof groups}};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_import(&f, &t, &error));
    assert_non_null(t.order);
    assert_same_floats(dequantized(&t), expected, 8);
    nbf_tensor_release(&t);
}

/* Where field `i` of a run begins, in bits. */
static int64_t place_of(const nbf_foreign *f, int64_t i) {
    const int64_t per_word = 32 / f->bits;
    if (f->scheme == NBF_SCHEME_AWQ) return (i / 8 * 8 + i % 8 / 2 + i % 2 * 4) * 4;
    if (f->scheme != NBF_SCHEME_COMPRESSED_TENSORS_PADDED) return i * f->bits;
    return i / per_word * 32 + i % per_word * f->bits;
}

/* `runs` runs of `length` random fields. Field i of run r is fields[r * length + i]. */
static nbf_buffer random_runs(const nbf_foreign *f, int64_t runs, int64_t length, bool interleaved,
                              const uint8_t **fields) {
    const int64_t words = (place_of(f, length - 1) + f->bits + 31) / 32;
    uint32_t *data = scratch((size_t)(4 * runs * words));
    uint8_t *plain = scratch((size_t)(runs * length));
    for (int64_t at = 0; at < runs * length; at++) {
        plain[at] = (uint8_t)random_below(1 << f->bits);
        for (int bit = 0; bit < f->bits; bit++) {
            const int64_t run = at / length, place = place_of(f, at % length) + bit;
            data[interleaved ? place / 32 * runs + run : run * words + place / 32] |=
                (uint32_t)(plain[at] >> bit & 1) << place % 32;
        }
    }
    *fields = plain;
    return (nbf_buffer){0, guarded(data, (size_t)(4 * runs * words)), (size_t)(4 * runs * words)};
}

static void check_packing(nbf_scheme scheme, int bits, int64_t n, int64_t k, bool shuffled) {
    in_case("scheme %d, %d bits, N %" PRId64 ", K %" PRId64, (int)scheme, bits, n, k);
    const bool awq = scheme == NBF_SCHEME_AWQ, gptq = scheme == NBF_SCHEME_GPTQ_V2;
    const int64_t block = 2, groups = nbf_ceil_div(k, block);
    const uint8_t *codes = NULL, *zeros = NULL;
    float *scales = scratch((size_t)(4 * n * groups)), *expected = scratch((size_t)(4 * n * k));
    int32_t *g_idx = scratch((size_t)(4 * k));
    nbf_foreign f = {
        .size = sizeof f, .scheme = scheme, .bits = bits, .n = n, .k = k, .block = block};
    f.codes = awq ? random_runs(&f, k, n, false, &codes) : random_runs(&f, n, k, gptq, &codes);
    f.offsets = random_runs(&f, groups, n, !awq && !gptq, &zeros);
    f.scales = (nbf_buffer){NBF_F32, scales, (size_t)(4 * n * groups)};
    f.groups = (nbf_buffer){0, g_idx, (size_t)(4 * k)};
    shuffle(g_idx, k);
    for (int64_t i = 0; i < k; i++) g_idx[i] = (int32_t)((shuffled ? g_idx[i] : i) / block);
    for (int64_t i = 0; i < n * groups; i++) scales[i] = random_unit();
    for (int64_t i = 0; i < n * k; i++) {
        const int64_t row = i / k, group = g_idx[i % k];
        expected[i] = scales[awq || gptq ? group * n + row : row * groups + group] *
                      (float)(codes[awq ? i % k * n + row : i] - zeros[group * n + row]);
    }
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_import(&f, &t, &error));
    assert_int_equal(nbf_type_bits(t.type), bits);
    assert_same_floats(dequantized(&t), expected, n * k);
    const bool as_it_lies =
        !awq && !gptq && !shuffled && f.codes.bytes * 8 == (size_t)(n * k * bits);
    assert_int_equal(t.data == f.codes.data, as_it_lies);
    nbf_tensor_release(&t);
}

/* The golden vectors fix each layout on a few rows; these have more runs than are read at once. */
static void packings_of_many_runs(UNUSED_STATE) {
    for (int round = 0; round < 4; round++) {
        const bool ragged = round % 2, shuffled = round / 2;
        const int64_t n = ragged ? 75 : 96, k = ragged ? 83 : 96;
        check_packing(NBF_SCHEME_AWQ, 4, ragged ? 72 : n, k, shuffled);
        for (int bits = 1; bits <= 8; bits++) {
            check_packing(NBF_SCHEME_COMPRESSED_TENSORS, bits, n, k, shuffled);
            check_packing(NBF_SCHEME_COMPRESSED_TENSORS_PADDED, bits, n, k, shuffled);
            if (bits == 3 || (bits > 1 && 8 % bits == 0))
                check_packing(NBF_SCHEME_GPTQ_V2, bits, n, k, shuffled);
        }
    }
}

static void bitsandbytes_buffers_are_checked(UNUSED_STATE) {
    const float table[16] = {[1] = 0.5f, [2] = -1}, scales[] = {2, 4}, expected[] = {1, -2, -4};
    const nbf_foreign good = {.size = sizeof good,
                              .scheme = NBF_SCHEME_BITSANDBYTES,
                              .bits = 4,
                              .n = 1,
                              .k = 3,
                              .block = 2,
                              .codes = {0, guarded("\x12\x2f", 2), 2},
                              .scales = {NBF_F32, scales, sizeof scales},
                              .table = {NBF_F32, table, sizeof table}};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_import(&good, &t, &error));
    assert_same_floats(dequantized(&t), expected, 3);
    nbf_tensor_release(&t);

    nbf_foreign f[] = {good, good, good, good, good, good};
    const char *const words[] = {"table has 60 bytes, not 64", "codes has 2 bytes, not 3",
                                 "scales has 8 bytes, not 4",  "block 3 is not a power of two",
                                 "takes no offsets",           "takes no table"};
    f[0].table.bytes = 60;
    f[1].n = 2;
    f[2].block = 4;
    f[3].block = 3;
    f[4].offsets = good.scales;
    f[5].scheme = NBF_SCHEME_MLX;
    for (size_t i = 0; i < NBF_COUNT(f); i++)
        REFUSED(nbf_import(&f[i], &t, &error), NBF_INVALID, words[i]);
}

static void assert_exports_exactly(const nbf_tensor *t) {
    uint8_t blocks[4 * 34];
    nbf_foreign f = NBF_INIT(nbf_foreign);
    nbf_tensor back = NBF_INIT(nbf_tensor);
    OK(nbf_export_matmulnbits(t, &f, &error));
    OK(nbf_import(&f, &back, &error));
    assert_same_floats(dequantized(&back), values_of(t), element_count(t));
    nbf_tensor_release(&back);
    nbf_foreign_release(&f);
    OK(nbf_export_gguf(t, 8, blocks, sizeof blocks, &error));
    OK(nbf_import_gguf(8, 2, t->shape, blocks, sizeof blocks, &back, &error));
    assert_same_floats(dequantized(&back), values_of(t), element_count(t));
    nbf_tensor_release(&back);
}

static void assert_exports_decline(const nbf_tensor *t, const char *words) {
    uint8_t blocks[4 * 34];
    nbf_foreign f = NBF_INIT(nbf_foreign);
    REFUSED(nbf_export_matmulnbits(t, &f, &error), NBF_DECLINED, words);
    REFUSED(nbf_export_gguf(t, 8, blocks, sizeof blocks, &error), NBF_DECLINED, words);
}

static void exports_take_compact_tensors(UNUSED_STATE) {
    for (int bits = 1; bits <= 8; bits++) {
        const nbf_tensor narrow = random_weight(signed_types[bits - 1], 2, 64, 32);
        assert_exports_exactly(&narrow);
    }
    nbf_tensor t = random_weight(NBF_U4, 2, 64, 32);
    t.table = (nbf_grid){.type = NBF_I8, .data = random_stream(NBF_I8, 16, 0)};
    assert_exports_exactly(&t);
    t.scale = (nbf_grid){.type = NBF_I8, .block = {1, 32}, .data = (int8_t[]){3, -5, 7, 100}};
    t.super_scale = (nbf_grid){.type = NBF_F32, .block = {1}, .data = (float[]){0.25f, 3}};
    assert_exports_exactly(&t);
    t.table = (nbf_grid){.type = NBF_F32, .data = random_stream(NBF_F32, 16, 1)};
    assert_exports_decline(&t, "u4 codes and their table have no such form");
    t = random_weight(NBF_F8_E4M3, 2, 64, 32);
    assert_exports_decline(&t, "e4m3 codes have no such form");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(matmulnbits_round_trips),
                                       TEST(exports_decline_what_is_not_exact),
                                       TEST(uneven_groups_and_two_bits),
                                       TEST(gptq_zero_points_wrap_per_field),
                                       TEST(gptq_words_of_any_width),
                                       TEST(compressed_tensors_with_plain_zero_points_and_g_idx),
                                       TEST(packings_of_many_runs),
                                       TEST(bitsandbytes_buffers_are_checked),
                                       TEST(exports_take_compact_tensors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
