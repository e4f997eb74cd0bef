/* Where quantization settings are found, and what happens when they cannot be right. */
#include "tests/support/checkpoints.h"

/* 4 bits, N 8 and K 64 in two groups. Every byte of its zero points is `zeros`. */
static const char *gptq(int zeros) {
    return text_of("a.qweight I32 8,8;a.scales F16 2,8;a.qzeros I32 2,1 %d", zeros);
}

static const char *settings(const char *inside) {
    return text_of("'quantization_config':{%s}", inside);
}

#define GPTQ "'quant_method':'gptq'"
enum { AS_V1 = 0x77, AS_V2 = 0x88 };

static void assert_format(const char *config, const char *tensors, const char *format) {
    nbf_model *model = open_checkpoint(config, tensors);
    tensor_named(model, "a.weight");
    assert_string_equal(entry_named(model, "a.weight").format, format);
    assert_null(nbf_model_warning(model, 0));
    nbf_model_destroy(model);
}

static void assert_unread(nbf_status status, const char *config, const char *tensors,
                          const char *words) {
    nbf_model *model = open_checkpoint(config, tensors);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_model_entry e = NBF_INIT(nbf_model_entry);
    REFUSED(nbf_model_tensor(model, 0, &t, &error), status, words);
    OK(nbf_model_describe(model, 0, &e, &error));
    assert_int_equal(e.keep, NBF_KEEP_UNREAD);
    nbf_model_destroy(model);
}

static void assert_not_opened(const char *config, const char *tensors, const char *words) {
    write_checkpoint(config, tensors);
    assert_model_refused("m", NBF_INVALID, words);
}

static void settings_are_found_in_every_place(UNUSED_STATE) {
    const char *const v2 = GPTQ ",'checkpoint_format':'gptq_v2'",
                      *const parents[] = {"text_config", "decoder", "generator",
                                          "compression_config"},
                      *const files[] = {"quantize_config.json", "quant_config.json",
                                        "quantization_config.json"};
    for (size_t i = 0; i < NBF_COUNT(parents); i++)
        assert_format(text_of("'quantization_config':null,'%s':{%s}", parents[i], settings(v2)),
                      gptq(AS_V2), "GPTQv2-4");
    assert_format(text_of("'compression_config':{%s}", v2), gptq(AS_V2), "GPTQv2-4");
    for (size_t i = 0; i < NBF_COUNT(files); i++) { /* each adds to what config.json says */
        write_text(files[i], json_of("{'format':'gptq_v2'}"));
        assert_format(settings(GPTQ), gptq(AS_V2), "GPTQv2-4");
        remove(files[i]);
    }
    write_text("params.json", json_of(text_of("{%s}", settings(v2))));
    assert_format(NULL, gptq(AS_V2), "GPTQv2-4");
}

static void places_must_agree(UNUSED_STATE) {
    write_text("quantize_config.json",
               json_of("{'bits':4.0,'quant_method':'GPTQ','format':'gptq'}"));
    assert_format(settings(GPTQ ",'bits':4"), gptq(AS_V1), "GPTQ-4");
    assert_not_opened(settings("'checkpoint_format':'gptq_v2'"), gptq(AS_V1),
                      "format is \"gptq_v2\" in config.json's quantization_config, but \"gptq\" in "
                      "quantize_config.json");
    assert_not_opened(settings("'quant_method':'awq'"), gptq(AS_V1), "quant_method is \"awq\"");
    remove("quantize_config.json");
    const char *mlx = "a.weight U32 4,8;a.scales F16 4,1;a.biases F16 4,1",
               *own = "'quantization':{'bits':4,'group_size':64}";
    assert_not_opened(text_of("%s,%s", own, settings("'bits':8")), mlx, "bits is 8");
    assert_not_opened(
        text_of("%s,'text_config':{%s}", settings("'sym':true"), settings("'sym':false")), mlx,
        "but false in config.json's text_config");
    /* MLX converted this from a model of another method. */
    assert_format(text_of("%s,%s", own, settings("'quant_method':'quark','bits':8")), mlx, "MLX-4");
}

static void settings_must_fit_the_data(UNUSED_STATE) {
    assert_unread(NBF_INVALID, settings(GPTQ), gptq(AS_V2), "zero point 9");
    assert_unread(NBF_INVALID, settings(GPTQ ",'format':'gptq_v2'"), gptq(AS_V1), "zero point 7");
    assert_format(settings(GPTQ ",'sym':false"), gptq(AS_V2), "GPTQ-4");
    assert_unread(NBF_INVALID, settings(GPTQ ",'desc_act':true"), gptq(AS_V1), "no g_idx");
    assert_unread(NBF_INVALID, settings("'quant_method':'fp8'"), gptq(AS_V1),
                  "says quant_method fp8");
    assert_unread(NBF_INVALID, settings(GPTQ), text_of("%s;a.weight F16 8,64", gptq(AS_V1)),
                  "a.qweight: the model has a.weight in another format too");
    assert_not_opened(settings(GPTQ ",'bits':8"), gptq(AS_V1),
                      "a.weight has 4 bits in groups of 32");
    assert_not_opened(settings(GPTQ ",'group_size':16"), gptq(AS_V1), "no layer has");
    assert_format(settings(GPTQ ",'bits':8,'dynamic':{'+:a':{'bits':4}}"), gptq(AS_V1), "GPTQ-4");
    /* Groups of 96, or one of 128 and a short one? */
    assert_unread(NBF_INVALID, settings(GPTQ),
                  "a.qweight I32 24,8;a.scales F16 2,8;a.qzeros I32 2,1",
                  "does not make 2 groups of K 192");

    const char *words = "a.weight_packed I32 4,8;a.weight_scale F16 4,2;a.weight_shape I64 2 4,64";
#define GROUP(more) settings("'config_groups':{'x':{'weights':{'num_bits':4," more "}}}")
    assert_format(GROUP("'group_size':32"), words, "compressed-tensors-4");
    assert_unread(NBF_INVALID, GROUP("'group_size':16"), words, "in 2 groups");
    assert_unread(NBF_INVALID, GROUP("'group_size':32,'symmetric':false"), words, "no zero points");
    assert_unread(NBF_INVALID,
                  GROUP("'group_size':32,'symmetric':false}},'y':{'weights':{'num_bits':8"), words,
                  "no zero points");
    assert_unread(NBF_INVALID, GROUP("'group_size':32,'actorder':'group'"), words, "no g_idx");
    /* 8 bits in groups of 64, or 4 in groups of 128: codes that are all alike do not tell. */
    assert_unread(NBF_UNSUPPORTED, "'quantization':{'bits':4,'group_size':64}",
                  "a.weight U32 32,16 0;a.scales F16 32,1;a.biases F16 32,1",
                  "the layer's own bits");
}

/* The first field is stored as 15, which means 0; only a writer that borrows changes the next. */
static float second_value(const char *meta) {
    nbf_model *model =
        open_checkpoint(settings(text_of(GPTQ ",'meta':{%s}", meta)),
                        "a.qweight I32 4,8 0;a.scales F16 1,8 60;a.qzeros I32 1,1 63");
    const nbf_tensor t = tensor_named(model, "a.weight");
    nbf_model_destroy(model);
    return dequantized(&t)[32] / -1.05859375f;
}

static void the_writer_decides_what_a_zero_borrows(UNUSED_STATE) {
    assert_true(second_value("") == 4);
    assert_true(second_value("'quantizer':['optimum:2.0.0','gptqmodel:7.7.0']") == 5);
    assert_true(second_value("'quantizer':'gptqmodel:0.9.11-dev0'") == 5);
    assert_true(second_value("'quantizer':['gptqmodel:7.7.1']") == 4);
    assert_true(second_value("'quantizer':['gptqmodel:7.10.0']") == 4);
    assert_true(second_value("'quantizer':['auto_gptq:0.7.1']") == 4);
}

static void assert_asymmetric(const char *inside, const char *tensors) {
    nbf_model *model = open_checkpoint(settings(inside), tensors);
    assert_entry_refused(model, "a.weight", NBF_INVALID, "symmetric, but not every zero point is");
    nbf_model_destroy(model);
}

static void symmetric_layers_have_only_the_midpoint(UNUSED_STATE) {
    const char *awq = "a.qweight I32 64,1;a.scales F16 2,8;a.qzeros I32 2,1 ",
               *ct = "'config_groups':{'x':{'weights':{'group_size':32,'symmetric':true}}}";
    assert_asymmetric(GPTQ ",'sym':true", gptq(0x78));
    assert_asymmetric(GPTQ ",'sym':true", gptq(0x66));
    assert_asymmetric(GPTQ ",'sym':true,'dynamic':{'.*b':{'sym':false}}", gptq(0x66));
    assert_format(settings(GPTQ ",'sym':true,'dynamic':{'.*a':{'sym':false}}"), gptq(0x66),
                  "GPTQ-4");
    assert_format(settings(GPTQ ",'sym':true,'meta':{'fallback':{'strategy':'median'}}"),
                  gptq(0x66), "GPTQ-4");
    assert_asymmetric("'quant_method':'awq','zero_point':false", text_of("%s%d", awq, 0x87));
    assert_format(settings("'quant_method':'awq','zero_point':false"), text_of("%s%d", awq, 0x88),
                  "AWQ-4");
    assert_format(settings("'quant_method':'awq','zero_point':true,'sym':true"),
                  text_of("%s%d", awq, 0x87), "AWQ-4");
    assert_asymmetric(ct, "a.weight I8 4,64;a.weight_scale F16 4,2;a.weight_zero_point I8 4,2 1");

    /* Only the last of them is wrong. */
    write_checkpoint(settings(GPTQ ",'sym':true"), gptq(AS_V1));
    const contents file = read_file("m");
    file.data[file.bytes - 1] = 0x67;
    write_file("m", file.data, file.bytes);
    nbf_model *model = open_model("m");
    assert_entry_refused(model, "a.weight", NBF_INVALID, "not every zero point is 8");
    nbf_model_destroy(model);
}

/* A byte of 64 makes the E4M3 code 2, and two make the F16 scale 2.125. */
static float fp8_value(const char *more) {
    nbf_model *model = open_checkpoint(settings(text_of("'quant_method':'fp8'%s", more)),
                                       "a.weight F8_E4M3 4,8 64;a.weight_scale_inv F16 4 64");
    const nbf_tensor t = tensor_named(model, "a.weight");
    nbf_model_destroy(model);
    return dequantized(&t)[31];
}

static void the_scales_of_gptqmodels_fp8_divide(UNUSED_STATE) {
    assert_true(fp8_value("") == 2 * 2.125f);
    assert_true(fp8_value(",'weight_scale_semantics':'inverse'") == 2 / 2.125f);
    assert_true(fp8_value(",'meta':{'quantizer':['gptqmodel:7.3.4']}") == 2 / 2.125f);
    assert_unread(NBF_UNSUPPORTED, NULL, "a.weight F8_E4M3 4,8;a.weight_scale_inv F16 4",
                  "multiply or divide");
    assert_unread(NBF_UNSUPPORTED, settings("'quant_method':'fp8','weight_scale_semantics':'new'"),
                  "a.weight F8_E4M3 4,8;a.weight_scale_inv F16 4", "weight_scale_semantics");
}

static void write_groups(int count, int kinds) {
    char *groups = scratch(80 * (size_t)count), *end = groups;
    for (int i = 0; i < count; i++)
        end += sprintf(end, ",'%d':{'weights':{'num_bits':4,'group_size':%d}}", i,
                       i % kinds ? 64 + i % kinds : 32);
    write_checkpoint(settings(text_of("'config_groups':{%s}", groups + 1)),
                     "a.weight_packed I32 4,8;a.weight_scale F16 4,2;a.weight_shape I64 2 4,64");
}

/* Each layer is matched with each kind, so those are what must be few. */
static void groups_of_one_kind_count_once(UNUSED_STATE) {
    write_groups(2000, 256);
    nbf_model *model = open_model("m");
    assert_int_equal(tensor_named(model, "a.weight").type, NBF_U4);
    nbf_model_destroy(model);
    write_groups(2000, 257);
    assert_model_refused("m", NBF_UNSUPPORTED, "limit of 256 different schemes");
}

static void a_method_that_we_lack_gives_no_values(UNUSED_STATE) {
    const char *hqq = settings("'quant_method':'hqq'"), *posing = "a.W_q F16 4,8;a.scale F16 4,1";
    assert_unread(NBF_UNSUPPORTED, hqq, posing, "quant_method hqq");
    assert_unread(NBF_UNSUPPORTED, hqq, "a.codes I16 4,8,1;a.codebooks F16 4,8",
                  "quant_method hqq");
    assert_unread(NBF_UNSUPPORTED, hqq, gptq(AS_V1), "quant_method hqq");
    assert_unread(NBF_UNSUPPORTED, hqq, "e.up_blocks U8 2,4,2,16;e.up_scales U8 2,4,2", "hqq");
    assert_unread(NBF_UNSUPPORTED, settings("'load_in_8bit':true"), "a.weight I8 4,8;a.SCB F32 4",
                  "quant_method bitsandbytes");
    assert_unread(NBF_UNSUPPORTED, settings("'quant_method':'auto-round','packing_format':'new'"),
                  gptq(AS_V1), "packing_format new");
    assert_unread(NBF_UNSUPPORTED, settings("'quant_method':'awq','backend':'llm-awq'"),
                  gptq(AS_V1), "not llm-awq");
    nbf_model *model = open_checkpoint(hqq, text_of("%s;b.weight F16 4,8", posing));
    assert_non_null(strstr(nbf_model_warning(model, 0), "quant_method hqq"));
    assert_int_equal(entry_named(model, "a.scale").keep, NBF_KEEP_PART);
    assert_int_equal(tensor_named(model, "b.weight").type, NBF_F16);
    nbf_model_destroy(model);
    write_text("hf_quant_config.json", json_of("{'quantization':{'quant_algo':'NVFP4'}}"));
    assert_unread(NBF_UNSUPPORTED, "", "a.weight U8 4,8;a.weight_scale F8_E4M3 4,1", "modelopt");
}

int main(void) {
    const struct CMUnitTest tests[] = {FILE_TEST(settings_are_found_in_every_place),
                                       FILE_TEST(places_must_agree),
                                       FILE_TEST(settings_must_fit_the_data),
                                       FILE_TEST(the_writer_decides_what_a_zero_borrows),
                                       FILE_TEST(symmetric_layers_have_only_the_midpoint),
                                       FILE_TEST(the_scales_of_gptqmodels_fp8_divide),
                                       FILE_TEST(groups_of_one_kind_count_once),
                                       FILE_TEST(a_method_that_we_lack_gives_no_values)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
