/* Descriptions, element types and dequantization. */
#include "layout/elements.h"
#include "tests/support/tensors.h"

static void dequantize_follows_the_definition(UNUSED_STATE) {
    const int64_t lengths[] = {1, 2, 3, 5, 8, 13}, blocks[] = {0, 1, 2, 3, 4, 7, 100};
    for (int round = 0; round < 400; round++) {
        in_case("round %d", round);
        nbf_tensor t = random_wide_types();
        for (int axis = 0; axis < t.rank; axis++) {
            t.shape[axis] =
                t.rank <= 2 && axis == t.rank - 1 ? 1 + random_below(1200) : PICK(lengths);
            t.scale.block[axis] = PICK(blocks);
            t.offset.block[axis] = PICK(blocks);
        }
        fill_tensor(&t);
        if (round % 4 == 0) add_order(&t, (int)random_below(t.rank));
        t.data = guarded(t.data, t.bytes);
        t.scale.data = guarded(t.scale.data, t.scale.bytes);
        assert_same_floats(dequantized(&t), values_of(&t), element_count(&t));
        release_scratch();
    }
}

static void every_half_converts_and_rounds_to_even(UNUSED_STATE) {
    for (nbf_type type = NBF_F16; type <= NBF_BF16; type++) {
        for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
            const uint32_t next = bits + 1;
            const float value = get_element(type, &bits, 0), wide = nbf_get(type, &bits, 0);
            assert_same_floats(&wide, &value, 1);
            const float beyond = get_element(type, &next, 0);
            if (!isfinite(value) || !isfinite(beyond)) continue;
            const float tie = (float)(((double)value + beyond) / 2);
            const float inputs[] = {value, nextafterf(tie, value), tie, nextafterf(tie, beyond)};
            uint16_t out[4];
            nbf_narrow(out, type, 0, inputs, 4);
            CHECK(out[0] == bits && out[1] == bits && out[2] == (next & ~1u) && out[3] == next,
                  "%s %#x", nbf_type_name(type), bits);
        }
    }
    const float edges[] = {65519.99f, 65520, -1e30f, INFINITY, NAN};
    uint16_t out[5];
    nbf_narrow(out, NBF_F16, 0, edges, 5);
    assert_memory_equal(out, ((uint16_t[]){0x7bff, 0x7c00, 0xfc00, 0x7c00, 0x7e00}), sizeof out);
}

#define REFUSED_WITH(change, words) \
    do { \
        nbf_tensor t = good; \
        change; \
        REFUSED(nbf_dequantize(&t, NBF_F32, out, sizeof out, &error), NBF_INVALID, words); \
    } while (0)

static void bad_descriptions_are_named(UNUSED_STATE) {
    const nbf_tensor good = random_weight(NBF_I4, 3, 4, 2);
    float out[12] = {0};
    REFUSED_WITH(t.size = 0, "NBF_INIT");
    REFUSED_WITH(t.type = (nbf_type)99, "99 is not an element type");
    REFUSED_WITH(t.rank = 9, "rank 9");
    REFUSED_WITH(t.shape[1] = -4, "axis 1: length -4");
    REFUSED_WITH(t.shape[0] = t.shape[1] = (int64_t)1 << 32, "[4294967296, 4294967296] overflows");
    REFUSED_WITH(t.data = NULL, "data is NULL");
    REFUSED_WITH(t.bytes = 12, "has 12 bytes, but 12 i4 values take 6");
    REFUSED_WITH(t.scale.data = NULL, "need a scale");
    REFUSED_WITH(t.scale.block[1] = 1, "scale has 12 bytes, but 12 f16 values take 24");
    REFUSED_WITH(t.scale.block[0] = -1, "block -1");
    REFUSED_WITH((t.scale.type = NBF_I8, t.scale.bytes = 0), "scale is i8");
    REFUSED_WITH(t.offset = t.scale, "offset_kind");
    REFUSED_WITH(t.offset_kind = NBF_OFFSET_ADDED, "offset.data is NULL");
    REFUSED_WITH((t.type = NBF_F32, t.bytes = 0), "takes no scale");
    REFUSED_WITH(t.order = ((int32_t[]){0, 2, 2}), "order[2] = 2 is repeated");
    REFUSED_WITH((t.order = (int32_t[]){0, 1, 2}, t.order_axis = 2), "order_axis 2");
    REFUSED(nbf_dequantize(&good, NBF_F32, out, 47, &error), NBF_INVALID, "47 bytes");
    REFUSED(nbf_dequantize(&good, NBF_I8, out, 48, &error), NBF_INVALID, "output type");
    assert_int_equal(nbf_tensor_check(NULL, NULL), NBF_INVALID);
    assert_same_floats(out, (float[12]){0}, 12);
}

static void structs_from_other_headers_are_refused(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_U8, 3, 4, 2);
    for (size_t size = sizeof t - 8; size <= sizeof t + 8; size += 16) {
        nbf_tensor other = t;
        other.size = size;
        REFUSED(nbf_tensor_check(&other, &error), NBF_INVALID, "this release's headers");
        REFUSED(nbf_tensor_copy(&t, &other, &error), NBF_INVALID, "this release's headers");
        assert_ptr_equal(other.data, t.data);
    }
}

static nbf_tensor array(nbf_type type, int rank, int64_t first, int64_t second) {
    nbf_tensor t = {.type = type, .rank = rank, .shape = {first, second}};
    fill_tensor(&t);
    return t;
}

static void core_ml_forms_are_checked(UNUSED_STATE) {
    const nbf_tensor data = array(NBF_I8, 2, 6, 100), scale = array(NBF_F16, 2, 6, 4);
    const nbf_tensor uneven = array(NBF_F16, 2, 6, 3), coarse = array(NBF_I8, 2, 6, 2);
    const nbf_tensor vector = array(NBF_F32, 1, 6, 0), scalar = array(NBF_F32, 0, 0, 0);
    nbf_tensor out = NBF_INIT(nbf_tensor);
    REFUSED(nbf_from_coreml_blockwise(&data, &uneven, NULL, &out, &error), NBF_INVALID,
            "3 blocks do not divide length 100");
    REFUSED(nbf_from_coreml_blockwise(&data, &vector, NULL, &out, &error), NBF_INVALID, "rank 1");
    REFUSED(nbf_from_coreml_blockwise(&data, &scale, &coarse, &out, &error), NBF_INVALID, "[6, 2]");
    REFUSED(nbf_from_coreml_affine(&data, &vector, NULL, 1, &out, &error), NBF_INVALID,
            "100 entries");
    REFUSED(nbf_from_coreml_affine(&data, &scalar, NULL, -3, &out, &error), NBF_INVALID, "axis -3");
    assert_null(out.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(dequantize_follows_the_definition), TEST(every_half_converts_and_rounds_to_even),
        TEST(bad_descriptions_are_named),        TEST(structs_from_other_headers_are_refused),
        TEST(core_ml_forms_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
