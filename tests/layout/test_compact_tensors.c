/* Describing, dequantizing and widening compact tensors. */
#include "tests/support/compact.h"
#include "tests/support/shapes.h"

static nbf_tensor random_compact(int round) {
    const int64_t lengths[] = {1, 2, 3, 4, 6, 8, 13};
    nbf_tensor t = {.rank = 1 + (int)random_below(3)};
    for (int axis = 0; axis < t.rank; axis++) t.shape[axis] = PICK(lengths);
    if (t.rank == 1) t.shape[0] = 1 + random_below(1200);
    fill_compact(&t, round % 2 ? any_block : even_block);
    if (round % 5 == 0) add_order(&t, (int)random_below(t.rank));
    in_case("round %d: %s", round, description_of(&t));
    return guarded_tensor(&t);
}

static void every_code_of_every_type(UNUSED_STATE) {
    const float one = 1;
    for (nbf_type type = NBF_I8; (int)type <= LAST_TYPE; type++) {
        for (int64_t count = 257; count < 257 + 16; count++) {
            in_case("%" PRId64 " of %s", count, nbf_type_name(type));
            nbf_tensor t = {.type = type, .rank = 1, .shape = {count}};
            fill_tensor(&t);
            for (uint32_t code = 0; code < 256; code++) set_raw(type, (void *)t.data, code, code);
            t = guarded_tensor(&t);
            t.scale = (nbf_grid){.type = NBF_F32, .data = &one};
            const nbf_tensor wide = widened(&t);
            assert_same_floats(dequantized(&t), values_of(&t), count);
            assert_same_floats(values_of(&wide), values_of(&t), count);
        }
    }
    assert_null(nbf_type_name((nbf_type)(LAST_TYPE + 1)));
}

/* The ends of each range, as the formats' specifications give them. */
static void minifloats_have_their_published_values(UNUSED_STATE) {
    const struct {
        nbf_type type;
        uint8_t code;
        float value;
    } cases[] = {{NBF_F4_E2M1, 1, 0.5f},         {NBF_F4_E2M1, 15, -6},
                 {NBF_F8_E4M3, 1, 0x1p-9f},      {NBF_F8_E4M3, 0xfe, -448},
                 {NBF_F8_E4M3, 0x7f, NAN},       {NBF_F8_E5M2, 1, 0x1p-16f},
                 {NBF_F8_E5M2, 0x7b, 57344},     {NBF_F8_E5M2, 0xfc, -INFINITY},
                 {NBF_F8_E8M0, 0, 0x1p-127f},    {NBF_F8_E8M0, 254, 0x1p127f},
                 {NBF_F8_E8M0, 255, NAN},        {NBF_GGUF_E8M0, 0, 0x1p-128f},
                 {NBF_GGUF_E8M0, 255, 0x1p127f}, {NBF_GGUF_E4M3, 0x7f, 0},
                 {NBF_GGUF_E4M3, 0xff, 240}};
    for (size_t i = 0; i < NBF_COUNT(cases); i++) {
        const nbf_tensor t = {.size = sizeof t,
                              .type = cases[i].type,
                              .rank = 1,
                              .shape = {1},
                              .data = &cases[i].code};
        in_case("%s %#x", nbf_type_name(t.type), cases[i].code);
        assert_same_floats(dequantized(&t), &cases[i].value, 1);
    }
}

static void dequantize_follows_the_definition(UNUSED_STATE) {
    for (int round = 0; round < 800; round++) {
        const nbf_tensor t = random_compact(round);
        assert_same_floats(dequantized(&t), values_of(&t), element_count(&t));
        release_scratch();
    }
}

static void assert_wide(const nbf_tensor *t) {
    OK(nbf_tensor_check(t, &error));
    assert_true(t->type <= NBF_U4 && t->scale.type <= NBF_BF16 && t->offset.type <= NBF_U4);
    assert_true(!t->super_scale.data && !t->super_offset.data && !t->table.data &&
                !t->vector_length);
}

/* Under the sanitizers, this also shows that each buffer is freed once. */
static void widening_keeps_every_bit(UNUSED_STATE) {
    int quantized = 0;
    for (int round = 0; round < 800; round++) {
        const nbf_tensor t = random_compact(round);
        nbf_tensor wide = NBF_INIT(nbf_tensor);
        if (round % 3) OK(nbf_tensor_copy(&t, &wide, &error));
        OK(nbf_tensor_widen(round % 3 ? &wide : &t, &wide, &error));
        assert_wide(&wide);
        assert_same_floats(values_of(&wide), values_of(&t), element_count(&t));
        quantized += wide.scale.data != NULL;
        nbf_tensor_release(&wide);
        release_scratch();
    }
    assert_true(quantized > 100);
}

static void widening_changes_only_what_it_must(UNUSED_STATE) {
    nbf_tensor wide = NBF_INIT(nbf_tensor), t = super_weight(NBF_Q4_K, 3, 256);
    OK(nbf_tensor_widen(&t, &wide, &error));
    assert_true(wide.data == t.data && wide.scale.type == NBF_F32 && wide.offset.type == NBF_F32);
    nbf_tensor_release(&wide);
    for (int i = 0; i < 16; i++) {
        t = random_weight((i % 2 ? signed_types : unsigned_types)[i / 2], 3, 40, 8);
        OK(nbf_tensor_widen(&t, &wide, &error));
        assert_int_equal(wide.type, code_types[(i < 8 ? 1 : 3) - i % 2]);
        assert_ptr_equal(wide.scale.data, t.scale.data);
        assert_int_equal(!wide.storage, wide.type == t.type);
        nbf_tensor_release(&wide);
    }
    t = (nbf_tensor){
        .type = NBF_U1, .rank = 1, .shape = {40}, .scale.type = NBF_F8_E4M3, .table.type = NBF_F32};
    fill_tensor(&t);
    const float entries[] = {-128, 127, 128, -0.0f, 0.5f};
    for (size_t i = 0; i < NBF_COUNT(entries); i++) {
        t.table.data = (float[]){3, entries[i]};
        wide = widened(&t);
        assert_int_equal(wide.type, i < 2 ? NBF_I8 : NBF_F32);
        assert_int_equal(wide.scale.type, i < 2 ? NBF_BF16 : NBF_TYPE_DEFAULT);
        assert_same_floats(values_of(&wide), values_of(&t), 40);
    }
}

#define REFUSED_WITH(change, words) \
    do { \
        nbf_tensor t = good; \
        change; \
        REFUSED(nbf_tensor_check(&t, &error), NBF_INVALID, words); \
    } while (0)

static void bad_tables_are_named(UNUSED_STATE) {
    nbf_tensor good = {.type = NBF_U3,
                       .rank = 2,
                       .shape = {4, 6},
                       .table = {.type = NBF_F16, .block = {2, 0}},
                       .vector_length = 2,
                       .vector_axis = 1};
    fill_tensor(&good);
    OK(nbf_tensor_check(&good, &error));
    REFUSED_WITH(t.type = (nbf_type)(LAST_TYPE + 1), "26 is not an element type");
    REFUSED_WITH(t.bytes = 9, "has 9 bytes, but 12 u3 values take 5");
    REFUSED_WITH(t.type = NBF_I3, "a table needs unsigned codes, not i3");
    REFUSED_WITH((t.type = NBF_F4_E2M1, t.bytes = 0), "unsigned codes, not e2m1");
    REFUSED_WITH((t.type = NBF_F16, t.bytes = 0), "takes no scale, offset or table");
    REFUSED_WITH(t.table.bytes = 32, "table has 32 bytes, but 32 f16 values take 64");
    REFUSED_WITH(t.table.type = NBF_TYPE_DEFAULT, "table: 0 is not an element type");
    REFUSED_WITH((t.table.type = NBF_U4, t.table.bytes = 0), "table is u4");
    REFUSED_WITH(t.table.block[0] = -2, "table: axis 0: block -2");
    REFUSED_WITH((t.table.block[1] = 3, t.table.bytes = 0), "blocks of 3 cut vectors of 2");
    REFUSED_WITH((t.table.block[0] = 1, t.shape[0] = (int64_t)1 << 53, t.bytes = 0),
                 "table overflows");
    REFUSED_WITH(t.table.data = NULL, "needs a table");
    REFUSED_WITH(t.vector_length = 4, "vector_length 4 does not divide the length 6 of axis 1");
    REFUSED_WITH(t.vector_length = -2, "vector_length -2 is negative");
    REFUSED_WITH(t.vector_axis = 2, "vector_axis 2");
    REFUSED_WITH(t.vector_axis = -1, "vector_axis -1");
    REFUSED_WITH(t.scale.type = NBF_F16, "scale.data is NULL");
    REFUSED_WITH((t.offset = t.table, t.offset_kind = NBF_OFFSET_ADDED), "needs a scale");
    REFUSED_WITH(t.coreml_op = (nbf_coreml_op)4, "4 is not a Core ML op");
}

static void bad_second_levels_are_named(UNUSED_STATE) {
    const nbf_tensor good = super_weight(NBF_Q4_K, 2, 512);
    REFUSED_WITH(t.super_scale = (nbf_grid){0}, "scale is u8");
    REFUSED_WITH(t.super_offset.data = NULL, "super_offset.data is NULL");
    REFUSED_WITH(t.super_scale.data = NULL, "super_scale.data is NULL");
    REFUSED_WITH(t.super_scale.block[1] = 128, "super_scale has 8 bytes, but 8 f16 values take 16");
    REFUSED_WITH((t.super_scale.type = NBF_F8_E4M3, t.super_scale.bytes = 0),
                 "super_scale is e4m3");
    REFUSED_WITH((t.super_offset.type = NBF_I8, t.super_offset.bytes = 0), "super_offset is i8");
    REFUSED_WITH((t.offset = (nbf_grid){0}, t.offset_kind = NBF_OFFSET_NONE), "needs an offset");
    REFUSED_WITH((t.type = NBF_F4_E2M1, t.scale = (nbf_grid){0}), "needs a scale");
    REFUSED_WITH(t.table.type = NBF_F32, "table.data is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_code_of_every_type),           TEST(minifloats_have_their_published_values),
        TEST(dequantize_follows_the_definition),  TEST(widening_keeps_every_bit),
        TEST(widening_changes_only_what_it_must), TEST(bad_tables_are_named),
        TEST(bad_second_levels_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
