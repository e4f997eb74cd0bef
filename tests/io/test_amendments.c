/* Factors and true shapes, which a file records beside a weight. */
#include "tests/support/checkpoints.h"
#include "tests/support/gguf_files.h"

enum { F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q8_0 = 8, Q4_K = 12, Q6_K = 14, IQ4_XS = 23 };
enum { IQ2_XS = 17, IQ3_XXS = 18, TQ2_0 = 35, MXFP4 = 39, NVFP4 = 40 };

#define WEIGHT "blk.0.ffn_up.weight"
#define FACTOR "blk.0.ffn_up.scale"

static int type_named(const char *name) {
    int type = 0;
    while (!nbf_gguf_type_name(type) || strcmp(nbf_gguf_type_name(type), name) != 0)
        assert_true(++type < 100);
    return type;
}

typedef struct blocks {
    int type, rank;
    int64_t shape[NBF_MAX_RANK];
    uint8_t *data;
    size_t bytes;
    float *values;
} blocks;

/* Bytes like these make modest numbers of every type. */
static blocks random_blocks(int type, const char *shape) {
    blocks b = {.type = type};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    in_case("%s [%s]", nbf_gguf_type_name(type), shape);
    b.rank = parse_list(shape, b.shape);
    OK(nbf_gguf_size(type, b.rank, b.shape, &b.bytes, &error));
    b.data = scratch(b.bytes);
    for (size_t i = 0; i < b.bytes; i++)
        b.data[i] =
            (uint8_t)(0x28 + random_below(0x30) + 0x80 * (type != MXFP4 && random_below(2)));
    OK(nbf_import_gguf(type, b.rank, b.shape, b.data, b.bytes, &t, &error));
    t = into_scratch(&t);
    b.values = values_of(&t);
    return b;
}

static void write_with_factors(const blocks *b, const char *weight, const char *factor,
                               const float *factors, int64_t count) {
    start_gguf(3, 2, 0);
    put_shaped_tensor(weight, b->rank, b->shape, (uint32_t)b->type, 0);
    put_shaped_tensor(factor, 1, &count, F32, (b->bytes + 31) / 32 * 32);
    put_data(b->data, b->bytes);
    put_data(factors, (size_t)count * sizeof *factors);
    saved("m", 0);
}

/* Both tensors and the weights have these values, and the entry says what they are. */
static nbf_weights_info assert_values(const char *path, const char *shape, const float *values) {
    nbf_model *model = open_model(path);
    nbf_tensor expected = {.size = sizeof expected, .type = NBF_F32, .data = values};
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    nbf_weights *weights = NULL;
    expected.rank = parse_list(shape, expected.shape);
    const int64_t count = element_count(&expected);
    float *rows = scratch((size_t)count * sizeof *rows);
    assert_int_equal(nbf_model_count(model), 1);
    assert_entry_equals(model, WEIGHT, &expected);
    OK(nbf_model_weights(model, 0, &weights, &error));
    OK(nbf_weights_describe(weights, &info, &error));
    OK(nbf_weights_read_rows(weights, 0, info.n, NBF_F32, rows, (size_t)count * sizeof *rows,
                             &error));
    assert_int_equal(info.k, expected.shape[expected.rank - 1]);
    assert_same_floats(rows, values, count);
    nbf_weights_destroy(weights);
    nbf_model_destroy(model);
    return info;
}

/* As release 1.1 packed a file: the blocks alone, and then the rest as it was. */
static void pack_unamended(const blocks *b, const float *factors, int64_t count) {
    nbf_model *source = open_model("m");
    nbf_model_entry e = {.size = sizeof e, .name = WEIGHT, .rank = b->rank};
    const nbf_raw raw = {sizeof raw,
                         FACTOR,
                         "F32",
                         .rank = 1,
                         .shape = {count},
                         factors,
                         (size_t)count * sizeof *factors};
    const int64_t k = b->shape[b->rank - 1];
    nbf_writer *writer = NULL;
    nbf_weights *weights = NULL;
    const void *keys = NULL;
    size_t bytes = 0;
    memcpy(e.shape, b->shape, sizeof e.shape);
    OK(nbf_weights_pack_gguf(b->type, nbf_product(b->shape, b->rank) / k, k, b->data, b->bytes,
                             &weights, &error));
    OK(nbf_model_attachment(source, "gguf.keys", &keys, &bytes, &error));
    OK(nbf_writer_create_packed("packed", &writer, &error));
    OK(nbf_writer_add_weights(writer, &e, weights, &error));
    if (count) OK(nbf_writer_add_raw(writer, &raw, &error));
    OK(nbf_writer_attach(writer, "gguf.keys", keys, bytes, &error));
    OK(nbf_writer_commit(writer, &error));
    nbf_writer_destroy(writer);
    nbf_weights_destroy(weights);
    nbf_model_destroy(source);
}

/* Powers of two, so that the order of the products changes no bit. */
static void a_factor_multiplies_every_type(UNUSED_STATE) {
    const int types[] = {F32,
                         F16,
                         Q4_0,
                         Q4_1,
                         Q8_0,
                         Q4_K,
                         Q6_K,
                         IQ4_XS,
                         IQ2_XS,
                         TQ2_0,
                         MXFP4,
                         NVFP4,
                         type_named("F8_E4M3")};
    const float factors[] = {0x1p-5f, 4, 0.5f};
    for (size_t i = 0; i < 2 * NBF_COUNT(types); i++) {
        const char *shape = i % 2 ? "3,5,512" : "17,512";
        const int64_t count = i % 2 ? 3 : 1;
        const blocks b = random_blocks(types[i / 2], shape);
        const int64_t each = nbf_product(b.shape, b.rank) / count;
        for (int64_t j = 0; j < count * each; j++) b.values[j] *= factors[j / each];
        write_with_factors(&b, WEIGHT, FACTOR, factors, count);
        const nbf_weights_info info = assert_values("m", shape, b.values);
        assert_true(info.interleaved);
        if (b.type == NVFP4)
            assert_in_range(info.bytes * 8, 0, 5 * nbf_round_up(info.n, 16) * info.k);
        pack_unamended(&b, factors, count);
        assert_values("packed", shape, b.values);
    }
}

static void other_scales_are_no_factors(UNUSED_STATE) {
    const float factors[32] = {2};
    const blocks codes = random_blocks(Q8_0, "4,32");
    write_with_factors(&codes, WEIGHT, FACTOR, factors, 4);
    nbf_model *model = open_model("m");
    assert_entry_refused(model, WEIGHT, NBF_UNSUPPORTED, FACTOR " is F32 [4], and not one float");
    nbf_model_destroy(model);

    write_with_factors(&codes, "blk.0.ffn_gate_inp.weight", "blk.0.ffn_gate_inp.scale", factors,
                       32);
    model = open_model("m");
    const nbf_tensor router = tensor_named(model, "blk.0.ffn_gate_inp.weight");
    assert_same_floats(dequantized(&router), codes.values, 4 * 32);
    assert_non_null(entry_named(model, "blk.0.ffn_gate_inp.scale").array);
    nbf_model_destroy(model);
}

/* A byte of 64 makes the E4M3 code 2, and the F16 2.125; four make the F32 below. */
static void comfyui_multiplies_by_scale_weight(UNUSED_STATE) {
    const char *const types[] = {"F8_E4M3", "F16"};
    for (size_t i = 0; i < NBF_COUNT(types); i++) {
        nbf_model *model =
            open_checkpoint(NULL, text_of("a.weight %s 4,8 64;a.scale_weight F32 - "
                                          "64;a.scale_input F32 -;scaled_fp8 F8_E4M3 0",
                                          types[i]));
        const nbf_tensor t = tensor_named(model, "a.weight");
        assert_true(dequantized(&t)[31] == (i ? 2.125f : 2) * 0x1.80808p1f);
        REFUSED(nbf_model_find(model, "a.scale_weight", &(size_t){0}, &error), NBF_INVALID,
                "no tensor");
        nbf_model_destroy(model);
    }
}

static void write_with_true_shape(const blocks *b, const char *text) {
    int64_t shape[NBF_MAX_RANK];
    const int rank = parse_list(text, shape);
    start_gguf(3, 1, 1);
    put_array_key("comfy.gguf.orig_shape." WEIGHT, 5, (uint64_t)rank);
    for (int axis = 0; axis < rank; axis++) put((uint64_t)shape[axis], 4);
    put_shaped_tensor(WEIGHT, b->rank, b->shape, (uint32_t)b->type, 0);
    put_data(b->data, b->bytes);
    saved("m", 0);
}

static void a_true_shape_keeps_the_codes_where_it_can(UNUSED_STATE) {
    const struct {
        int type;
        const char *shape;
        nbf_type codes;
    } cases[] = {
        {F16, "24,96", NBF_F16},      {Q4_0, "24,96", NBF_I4},     {Q4_K, "24,96", NBF_U4},
        {Q6_K, "48,48", NBF_I8},      {Q6_K, "3,768", NBF_I6},     {Q4_0, "48,48", NBF_F32},
        {Q4_K, "16,16,3,3", NBF_F32}, {IQ4_XS, "2,12,96", NBF_I8}, {Q4_0, "2304", NBF_I4},
        {IQ2_XS, "48,48", NBF_I8},    {IQ3_XXS, "24,96", NBF_I8},  {IQ2_XS, "3,768", NBF_U3}};
    for (size_t i = 0; i < NBF_COUNT(cases); i++) {
        const blocks b = random_blocks(cases[i].type, "9,256");
        write_with_true_shape(&b, cases[i].shape);
        assert_int_equal(assert_values("m", cases[i].shape, b.values).type, cases[i].codes);
        pack_unamended(&b, NULL, 0);
        assert_values("packed", cases[i].shape, b.values);
    }
    const blocks b = random_blocks(Q4_0, "9,256");
    write_with_true_shape(&b, "24,95");
    nbf_model *model = open_model("m");
    assert_entry_refused(model, WEIGHT, NBF_INVALID,
                         "orig_shape." WEIGHT " is no shape for the values of [9, 256]");
    nbf_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {FILE_TEST(a_factor_multiplies_every_type),
                                       FILE_TEST(other_scales_are_no_factors),
                                       FILE_TEST(comfyui_multiplies_by_scale_weight),
                                       FILE_TEST(a_true_shape_keeps_the_codes_where_it_can)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
