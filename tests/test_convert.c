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
    REFUSED(nbf_import_gguf(17, 1, (int64_t[]){256}, scratch(74), 74, &t, &error), NBF_UNSUPPORTED,
            "IQ2_XS");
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

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(matmulnbits_round_trips), TEST(exports_decline_what_is_not_exact),
        TEST(uneven_groups_and_two_bits), TEST(gptq_zero_points_wrap_per_field),
        TEST(compressed_tensors_with_plain_zero_points_and_g_idx)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
