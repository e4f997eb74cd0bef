/* Quantized checkpoints that are damaged, doubtful or of a kind that nibfold lacks. The golden
 * vectors have the sound ones. */
#include "tests/support/checkpoints.h"

/* `settings` is the inside of the quantization_config, or NULL. */
static nbf_model *checkpoint(const char *settings, const char *tensors) {
    return open_checkpoint(settings ? text_of("'quantization_config':{%s}", settings) : NULL,
                           tensors);
}

/* The first tensor's entry gives no values, and none of the others passes for a layer. */
static void refused(nbf_status status, const char *settings, const char *tensors,
                    const char *words) {
    nbf_model *model = checkpoint(settings, tensors);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_weights *weights = NULL;
    REFUSED(nbf_model_tensor(model, 0, &t, &error), status, words);
    REFUSED(nbf_model_weights(model, 0, &weights, &error), status, "m: tensor ");
    for (size_t i = 1; i < nbf_model_count(model); i++) {
        nbf_model_entry e = NBF_INIT(nbf_model_entry);
        OK(nbf_model_describe(model, i, &e, &error));
        CHECK(e.role == NBF_ROLE_OTHER && e.array, "%s is no plain array", e.name);
    }
    nbf_model_destroy(model);
}

static void invalid(const char *settings, const char *tensors, const char *words) {
    refused(NBF_INVALID, settings, tensors, words);
}

static void unsupported(const char *settings, const char *tensors, const char *words) {
    refused(NBF_UNSUPPORTED, settings, tensors, words);
}

static void accepted(const char *settings, const char *tensors, const char *format, int64_t block) {
    nbf_model *model = checkpoint(settings, tensors);
    assert_int_equal(nbf_model_count(model), 1);
    tensor_named(model, "a.weight");
    assert_string_equal(entry_named(model, "a.weight").format, format);
    assert_int_equal(entry_named(model, "a.weight").block, block);
    nbf_model_destroy(model);
}

/* The settings of compressed-tensors, with one or two groups. */
static const char *groups(const char *first, const char *second) {
    return text_of("'quant_method':'compressed-tensors','format':'some-format',"
                   "'config_groups':{'x':{'weights':{%s}},'y':{'weights':{%s}}}",
                   first, second ? second : first);
}

#define FP8 "'quant_method':'fp8'"
#define E4M3 "a.weight F8_E4M3 192,192;"
#define INT8 "a.weight I8 4,64;"

static void codes_without_a_known_scale(UNUSED_STATE) {
    unsupported(FP8, E4M3 "a.input_scale F32 1,1", "F8_E4M3 without a scale");
    unsupported(NULL, INT8 "a.SCB F32 4", "I8 without a scale");
    unsupported(NULL, INT8 "a.weight_scale F32 4,1", "what its I8 codes mean");
    unsupported(NULL, "a.weight U8 4,32;a.weight_scale F32 4,4;a.zero F32 4,4", "type U8");
    unsupported("'quant_method':'other'", E4M3 "a.weight_scale F32 1,1", "quant_method other");
    unsupported(FP8, E4M3 "a.weight_scale F32 1,1;a.weight_scale_inv F32 1,1", "several tensors");
    unsupported(FP8, E4M3 "a.weight_scale F32 1;a.weight_scale_2 F32 1", "with a.weight_scale_2");
    unsupported(FP8, E4M3 "a.weight_scale I32 1", "scales of type I32");
    unsupported(NULL, E4M3 "a.weight_scale U8 192,1", "scales of type U8");
    unsupported(FP8, "a.weight F8_E4M3 8;a.weight_scale F32 1", "no matrix");
    unsupported(FP8, INT8 "a.scale F32 1,1", "as pairs of FP4");
    unsupported("'quant_method':'fbgemm_fp8'", "e.up F8_E4M3 2,8,8;e.up_scale F32 2,8,1", "stacks");
    accepted(NULL, E4M3 "a.qscale_weight F32 -", "FP8-e4m3", 192);
}

static void blocks_are_never_guessed(UNUSED_STATE) {
    const char *const four = E4M3 "a.weight_scale_inv F32 2,2", *const none = "no one block size";
    accepted(FP8, four, "FP8-e4m3", 128);
    accepted(FP8 ",'weight_block_size':null", four, "FP8-e4m3", 96);
    accepted(FP8 ",'weight_block_size':[128,128]", E4M3 "a.scale U8 192,6", "FP8-e4m3", 32);
    accepted("'block_size_out':128,'block_size_in':100", four, "FP8-e4m3", 100); /* Mistral's */
    unsupported(NULL, four, none);
    invalid(FP8 ",'weight_block_size':[64,64]", four, "scales [2, 2] to codes [192, 192]");
    invalid(FP8, E4M3 "a.weight_scale F32 3", none); /* fused layers need not be equally long */
    invalid(FP8, E4M3 "a.weight_scale F32 5,5", none);
    invalid(FP8, E4M3 "a.weight_scale F32 2,2,2", none);
    invalid(FP8, "e.up F8_E4M3 4,8,8;e.up_scale_inv F32 2,1,1", none);
    invalid(groups("'block_structure':[96,96]", "'block_structure':[128,128]"), four, none);
    invalid(groups("'strategy':'channel'", NULL), INT8 "a.weight_scale F32 4,2", none);
}

/* In blocks of 4 rows, two shards of 7 have as many scales as 14 rows would, and two of 5 more. */
static void blocks_may_start_again_in_each_shard(UNUSED_STATE) {
    const float scales[] = {1, 2, 4, 8};
    uint8_t data[sizeof scales + 14 * 4];
    memcpy(memset(data, 0x38, sizeof data), scales, sizeof scales); /* the codes are 1 */
    write_text("config.json",
               json_of("{'model_type':'mimo_v2','num_key_value_heads':2,"
                       "'quantization_config':{" FP8 ",'weight_block_size':[4,4]}}"));
    for (int rows = 5; rows <= 7; rows += 2) {
        float values[14 * 4], read[14 * 4];
        for (int i = 0; i < 2 * rows * 4; i++)
            values[i] = scales[i / 4 / rows * 2 + i / 4 % rows / 4];
        write_safetensors(
            "m",
            text_of(
                "{'qkv_proj.weight_scale_inv':{'dtype':'F32','shape':[4,1],'data_offsets':[0,16]},"
                "'qkv_proj.weight':{'dtype':'F8_E4M3','shape':[%d,4],'data_offsets':[16,%d]}}",
                2 * rows, 16 + 8 * rows),
            data, sizeof data);
        nbf_model *model = open_model("m");
        nbf_weights *weights = NULL;
        const nbf_tensor expected = {sizeof expected, NBF_F32, 2, {2 * rows, 4}, .data = values};
        assert_entry_equals(model, "qkv_proj.weight", &expected);
        OK(nbf_model_weights(model, 0, &weights, &error));
        OK(nbf_weights_read_rows(weights, 0, 2 * rows, NBF_F32, read, sizeof read, &error));
        assert_same_floats(read, values, 8 * rows);
        nbf_weights_destroy(weights);
        nbf_model_destroy(model);
    }
}

static void other_parts_of_plain_codes(UNUSED_STATE) {
    const char *ct = groups("'group_size':32", NULL);
    invalid(ct, INT8 "a.weight_scale F32 4,2;a.weight_zero_point I8 2,4", "do not go with");
    invalid(ct, INT8 "a.weight_scale F32 4,2;a.weight_zero_point I32 4,2", "zero points, I32");
    unsupported(ct, INT8 "a.weight_scale F32 4,2;a.weight_g_idx I32 64 0", "with a.weight_g_idx");
    accepted(ct, INT8 "a.weight_scale F32 4,2;a.weight_g_idx I32 64 255", "compressed-tensors-i8",
             32);
}

static const char *packed(int words, int k, int byte) {
    return text_of("a.weight_packed I32 4,%d %d;a.weight_scale F16 4,1;a.weight_shape I64 2 4,%d",
                   words, byte, k);
}

static void packed_words_that_fit_twice_or_never(UNUSED_STATE) {
    const char *three = groups("'num_bits':3", NULL), *two = groups("'num_bits':7", "'num_bits':8");
    unsupported(three, packed(4, 40, 0x3f), "fits both 3 bits and 3 bits in padded words");
    accepted(three, packed(4, 40, 0x40), "compressed-tensors-3", 40);
    unsupported(two, packed(16, 64, 0x0f), "fits both 7 bits in padded words and 8 bits");
    accepted(two, packed(16, 64, 0x10), "compressed-tensors-8", 64);
    accepted(groups("'num_bits':7", "'num_bits':8,'group_size':32"), packed(16, 64, 0x0f),
             "compressed-tensors-7", 64);
    invalid(three, packed(5, 40, 0), "no group or channel scheme");
    unsupported(groups("'num_bits':3", "'strategy':'block'"), packed(5, 40, 0), "no group or");
    unsupported(groups("'num_bits':4,'type':'codebook'", NULL), packed(5, 40, 0), "no group or");
    invalid(three, "a.weight_packed I32 4,3;a.weight_scale F16 4,1;a.weight_shape I64 2 5,32",
            "weight_shape is [5, 32], but weight_packed is [4, 3]");
    unsupported(three,
                "a.weight_packed I32 2,4,3;a.weight_scale F16 2,4,1;a.weight_shape I64 3 2,4,32;"
                "a.weight_zero_point I32 2,1,1",
                "end inside a word");
}

#define FP4 "a.weight_packed U8 4,32;"
#define NVFP4 FP4 "a.weight_scale F8_E4M3 4,4"

static void compressed_fp4(UNUSED_STATE) {
    const char *ct = groups("'num_bits':4,'type':'float'", NULL);
    invalid(ct, NVFP4, "weight_global_scale is missing");
    invalid(ct, NVFP4 ";a.weight_global_scale F32 1 0", "weight_global_scale is 0");
    invalid(ct, FP4 "a.weight_scale U8 4,4", "do not fit mxfp4, which has blocks of 32");
    invalid(ct, FP4 "a.weight_scale U8 2,4", "weight_scale [2, 4] do not fit");
    unsupported(ct, FP4 "a.weight_scale F32 4,4", "FP4 with F32 scales");
    unsupported(ct, FP4 "a.weight_scale U8 4,2;a.weight_zero_point U8 4,2", "with zero points");
    unsupported(ct, FP4 "a.weight_scale U8 4,2;a.weight_codebook F32 4,8", "some-format");
    unsupported(groups("'num_bits':6,'type':'float'", NULL), FP4 "a.weight_scale U8 4,2", "not U8");
}

#define MLX "a.weight U32 4,8;"

static void mlx_modes(UNUSED_STATE) {
    unsupported("'mode':'fp3'", MLX "a.scales U8 4,2", "MLX's mode fp3");
    unsupported("'mode':'nvfp4'", MLX "a.scales U8 4,4;a.global_scale F32 1", "global_scale");
    invalid("'a':{'mode':'nvfp4'}", MLX "a.scales U8 4,2", "do not fit nvfp4");
    accepted("'mode':'nvfp4'", MLX "a.scales U8 4,2", "MLX-mxfp4", 32);
    invalid("'mode':'mxfp4'", MLX "a.scales F16 4,2", "not F16 [4, 2]");
    invalid("'mode':'mxfp4'", MLX "a.scales U8 2,4", "not U8 [2, 4]");
    invalid("'mode':'mxfp4'", MLX "a.scales U8 4,2;a.biases F16 4,2", "and biases");
    accepted("'mode':'mxfp4','a':{'group_size':32}", MLX "a.scales U8 4,2", "MLX-mxfp4", 32);
}

/* An MLX layer of 16 rows with one group each, whose zero is in the middle of its codes. A code is
 * the mean of `draws` even draws. Returns the width that it is read with, or 0 if it is ambiguous.
 */
static int mlx_width(int bits, int block, int draws) {
    enum { ROWS = 16 };
    const int bytes = ROWS * block * bits / 8;
    float *data = scratch(2 * ROWS * sizeof *data + (size_t)bytes);
    for (int i = 0; i < 2 * ROWS; i++) data[i] = i < ROWS ? 1 : (float)(1 - (1 << bits)) / 2;
    for (int i = 0; i < ROWS * block; i++) {
        float sum = 0;
        for (int j = 0; j < draws; j++) sum += (random_unit() + 1) / 2.001f;
        set_raw(unsigned_types[bits - 1], data + 2 * ROWS, i,
                (uint32_t)(sum / (float)draws * (float)(1 << bits)));
    }
    write_text("config.json", json_of("{'quantization':{'bits':4,'group_size':64}}"));
    write_safetensors("m",
                      text_of("{'a.scales':{'dtype':'F32','shape':[16,1],'data_offsets':[0,64]},"
                              "'a.biases':{'dtype':'F32','shape':[16,1],'data_offsets':[64,128]},"
                              "'a.weight':{'dtype':'U32','shape':[16,%d],'data_offsets':[128,%d]}}",
                              block * bits / 32, 128 + bytes),
                      data, 128 + (size_t)bytes);
    nbf_model *model = open_model("m");
    const nbf_model_entry e = entry_named(model, "a.weight");
    if (e.problem)
        assert_entry_refused(model, "a.weight", NBF_UNSUPPORTED, "its width is ambiguous");
    nbf_model_destroy(model);
    return e.status ? 0 : nbf_type_bits(e.type);
}

static void an_mlx_width_is_shown_by_the_data_or_refused(UNUSED_STATE) {
    const int layers[][2] = {{6, 64}, {3, 128}, {8, 64}, {4, 128}, {4, 64}, {8, 32}, {2, 128}};
    for (size_t i = 0; i < NBF_COUNT(layers); i++)
        assert_int_equal(mlx_width(layers[i][0], layers[i][1], 3), layers[i][0]);
    assert_int_equal(mlx_width(6, 64, 1), 0);
    assert_int_equal(mlx_width(4, 128, 1), 0);
    assert_int_equal(mlx_width(4, 64, 1), 4); /* the default */
    assert_int_equal(mlx_width(5, 64, 1), 5); /* no other fits */
}

static void gpt_oss_blocks(UNUSED_STATE) {
    invalid(NULL, "e.up_blocks U8 2,4,2,16;e.up_bias F32 2,4", "scales is missing");
    invalid(NULL, "e.up_blocks U8 2,4,2,16;e.up_scales U8 2,2,4", "not U8 [2, 4, 2]");
    invalid(NULL, "e.up_blocks U8 2,4,2,16;e.up_scales F16 2,4,2", "scales are F16");
    invalid(NULL, "e.up_blocks U8 2,4,2,8;e.up_scales U8 2,4,2", "do not fit mxfp4");
}

/* Codes that pose as floats, and then `more`. */
static const char *nf4(const char *state, const char *more) {
    return text_of("a.weight BF16 64,1;a.weight.quant_map F32 16;"
                   "a.weight.quant_state.bitsandbytes__nf4 U8 0 {%s}%s",
                   state, more);
}

#define SHAPED "'blocksize':64,'shape':[4,64]"
#define NESTED SHAPED ",'nested_blocksize':256,'nested_offset':0.5,'nested_dtype':"
#define ABSMAX ";a.weight.absmax F32 4"
#define CODED_ABSMAX ";a.weight.absmax U8 4;a.weight.nested_quant_map F32 256"

static void bitsandbytes_states(UNUSED_STATE) {
    const char *nested = CODED_ABSMAX ";a.weight.nested_absmax F32 1";
    accepted(NULL, nf4(NESTED "'float32'", nested), "bitsandbytes-nf4", 64);
    invalid(NULL, "a.weight BF16 64,1" ABSMAX, "quant_state for nf4 or fp4 is missing");
    invalid(NULL, nf4(SHAPED, ""), "its absmax is missing");
    invalid(NULL, nf4(SHAPED ",", ABSMAX), "its quant_state: bad JSON");
    invalid(NULL, nf4("'shape':[4,64]", ABSMAX), "no blocksize");
    invalid(NULL, nf4("'blocksize':64,'shape':[4,-64]", ABSMAX), "no valid shape");
    invalid(NULL, nf4("'blocksize':64,'shape':[8,64]", ABSMAX), "codes has 128 bytes, not 256");
    invalid(NULL, nf4(SHAPED, CODED_ABSMAX), "holds no floats");
    invalid(NULL, nf4(SHAPED, nested), "lacks nested_blocksize");
    invalid(NULL, nf4(NESTED "'float32'", CODED_ABSMAX), "nested_absmax is missing");
    invalid(NULL, nf4(NESTED "'float32'", CODED_ABSMAX ";a.weight.nested_absmax F32 2"),
            "its scales: scale has 8 bytes");
    unsupported(NULL, nf4(NESTED "'float16'", nested), "not float16");
}

int main(void) {
    const struct CMUnitTest tests[] = {FILE_TEST(codes_without_a_known_scale),
                                       FILE_TEST(blocks_are_never_guessed),
                                       FILE_TEST(other_parts_of_plain_codes),
                                       FILE_TEST(packed_words_that_fit_twice_or_never),
                                       FILE_TEST(compressed_fp4),
                                       FILE_TEST(mlx_modes),
                                       FILE_TEST(an_mlx_width_is_shown_by_the_data_or_refused),
                                       FILE_TEST(blocks_may_start_again_in_each_shard),
                                       FILE_TEST(gpt_oss_blocks),
                                       FILE_TEST(bitsandbytes_states)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
