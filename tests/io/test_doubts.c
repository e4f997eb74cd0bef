/* Weights that are stored rotated, or that something unknown may change. */
#include "tests/support/checkpoints.h"
#include "tests/support/gguf_files.h"

#define GPTQ_LAYER(name) \
    name ".qweight I32 8,8;" name ".scales F16 2,8;" name ".qzeros I32 2,1 119;"
#define CT_LAYER(name) \
    name ".weight_packed I32 4,8;" name ".weight_scale F16 4,2;" name ".weight_shape I64 2 4,64;"
#define FP8_LAYER(name) name ".weight F8_E4M3 4,8;" name ".weight_scale F32 1;"
#define MLX_LAYER(name) name ".weight U32 4,8;" name ".scales F16 4,1;" name ".biases F16 4,1;"
#define NF4_LAYER(name) \
    name ".weight U8 32,1;" name ".weight.absmax F32 1;" name ".weight.quant_map F32 16;" name \
         ".weight.quant_state.bitsandbytes__nf4 U8 0 {'blocksize':64,'shape':[1,64]};"
#define MODEL_OF(LAYER) \
    LAYER("mlp.up_proj") \
    LAYER("mlp.down_proj") \
    "lm_head.weight F16 4,8;embed_tokens.weight F16 " \
    "4,8"

/* Sets of the weights of those models. */
enum { NONE = 0, UP = 1, DOWN = 2, HEAD = 4, QUANTIZED = UP | DOWN, LAYERS = QUANTIZED | HEAD };
static const char *const weights[] = {"mlp.up_proj.weight", "mlp.down_proj.weight",
                                      "lm_head.weight", "embed_tokens.weight"};

typedef struct family {
    const char *settings, *tensors;
} family;

#define SCHEME "'num_bits':4,'group_size':32"
static const family gptq = {"'quant_method':'gptq'", MODEL_OF(GPTQ_LAYER)},
                    auto_round = {"'quant_method':'auto-round'", MODEL_OF(GPTQ_LAYER)},
                    compressed = {"'config_groups':{'x':{'weights':{" SCHEME "}}}",
                                  MODEL_OF(CT_LAYER)},
                    fp8 = {"'quant_method':'fp8'", MODEL_OF(FP8_LAYER)},
                    mlx = {"'bits':4,'group_size':64", MODEL_OF(MLX_LAYER)};

/* In the file "m", just those weights are refused, for that cause; and none once it is accepted. */
static void assert_doubted(int doubted, const char *cause) {
    const nbf_model_options other = {.size = sizeof other,
                                     .accept = (const char *[]){"other", NULL}},
                            accepting = {.size = sizeof other,
                                         .accept = (const char *[]){"other", cause, NULL}};
    nbf_model *model = open_with("m", &other), *accepted = open_with("m", &accepting);
    for (size_t i = 0; i < NBF_COUNT(weights); i++) {
        if (doubted >> i & 1) {
            assert_entry_refused(model, weights[i], NBF_UNSUPPORTED, text_of("accept %s ", cause));
            assert_int_equal(entry_named(model, weights[i]).keep, NBF_KEEP_UNREAD);
        } else {
            tensor_named(model, weights[i]);
        }
        tensor_named(accepted, weights[i]);
    }
    nbf_model_destroy(model);
    nbf_model_destroy(accepted);
}

static void check_settings(family f, const char *more, int doubted, const char *cause) {
    write_checkpoint(text_of("'quantization_config':{%s,%s}", f.settings, more), f.tensors);
    assert_doubted(doubted, cause);
}

static void an_unknown_setting_that_is_on_is_refused(UNUSED_STATE) {
    const family families[] = {gptq, auto_round, compressed, fp8, mlx};
    const char *const on[] = {"true", "1", "'x'", "[0]", "{'bits':4}"}, *const off[] = {
                                                                            "false", "null", "''",
                                                                            "[]", "{}"};
    for (size_t i = 0; i < NBF_COUNT(families) * NBF_COUNT(on); i++) {
        const family f = families[i / NBF_COUNT(on)];
        check_settings(f, text_of("'novel':%s", on[i % NBF_COUNT(on)]), QUANTIZED, "novel");
        check_settings(f, text_of("'novel':%s", off[i % NBF_COUNT(on)]), NONE, "novel");
    }
    check_settings(gptq, "'weight_scale_semantics':'inverse'", QUANTIZED, "weight_scale_semantics");
    check_settings(gptq, "'novel.bits':4", QUANTIZED, "novel.bits");
    write_text("quantize_config.json", json_of("{'adapter':{'rank':8}}"));
    check_settings(gptq, "'adapter':null", QUANTIZED, "adapter");
}

/* As GPTQModel 7.7, auto-round 0.16, compressed-tensors 0.21 and transformers 5.27 write them. */
static void ordinary_settings_raise_no_doubt(UNUSED_STATE) {
    check_settings(
        gptq,
        "'bits':4,'checkpoint_format':'gptq','desc_act':false,'format':'gptq','group_size':32,'"
        "method':'gptq','pack_dtype':'int32','sym':true,'meta':{'quantizer':['gptqmodel:7.7.0'],'"
        "damp_percent':0.05},'dynamic':{'.*up_proj':{'bits':4},'-:.*gate':{}}",
        NONE, "");
    check_settings(gptq,
                   "'act_group_aware':true,'backend':'auto','batch_size':1,'cache_block_outputs':"
                   "true,'damp_percent':0.1,'dataset':'c4','true_sequential':true",
                   NONE, "");
    check_settings(auto_round,
                   "'packing_format':'auto_round:auto_gptq','sym':true,'data_type':'int','iters':0,"
                   "'model_free':true,'autoround_version':'0.16.1','block_name_to_quantize':'model."
                   "layers','extra_config':{'lm_head':{'bits':16,'data_type':'float'}}",
                   NONE, "");
    check_settings(
        fp8,
        "'act_bits':8,'act_data_type':'fp','act_dynamic':true,'act_group_size':128,'act_sym':true,'"
        "activation_scheme':'dynamic','bits':8,'fmt':'e4m3','group_size':[128,128],'weight_block_"
        "size':[128,128],'scale_fmt':'float','modules_to_not_convert':['lm_head']",
        NONE, "");
    check_settings((family){"'quant_method':'compressed-tensors'", compressed.tensors},
                   "'config_groups':{'group_0':{'format':'pack-quantized','targets':['Linear'],'"
                   "weights':{" SCHEME
                   ",'strategy':'group','symmetric':true,'type':'int','observer':'minmax'}}},'"
                   "format':'pack-quantized','ignore':['lm_head'],'quantization_status':'"
                   "compressed','transform_config':{},'version':'0.21.0'",
                   NONE, "");
    check_settings((family){"'quant_method':'bitsandbytes'", MODEL_OF(NF4_LAYER)},
                   "'_load_in_4bit':true,'bnb_4bit_compute_dtype':'float32','bnb_4bit_quant_"
                   "storage':'uint8','bnb_4bit_quant_type':'nf4','bnb_4bit_use_double_quant':true,'"
                   "llm_int8_threshold':6.0,'load_in_4bit':true",
                   NONE, "");
}

static void that_of_one_layer_costs_no_other(UNUSED_STATE) {
    check_settings(gptq, "'dynamic':{'+:.*\\\\.up_proj$':{'bits':4,'novel':1}}", UP, "novel");
    check_settings(gptq, "'dynamic':{'.*(up|down)_proj':{'novel':1}}", QUANTIZED, "novel");
    check_settings(auto_round, "'extra_config':{'mlp.down_proj':{'rotation_config':{'a':1}}}", DOWN,
                   "rotation_config");
    check_settings(auto_round, "'extra_config':{'model.mlp.down_proj':{'novel':1}}", DOWN, "novel");
    check_settings(mlx, "'mlp.up_proj':{'bits':4,'novel':1},'a.b':true,'lm_head':false", UP,
                   "novel");
    const family groups = {"'quant_method':'compressed-tensors'", compressed.tensors};
    check_settings(groups,
                   "'config_groups':{'x':{'targets':['mlp.up_proj'],'weights':{" SCHEME
                   ",'novel':1}}}",
                   UP, "novel");
    check_settings(groups, "'config_groups':{'x':{'novel':1,'weights':{" SCHEME "}}}", QUANTIZED,
                   "novel");
}

static void the_settings_that_mlx_left_behind_do_not_count(UNUSED_STATE) {
    write_checkpoint(text_of("'quantization':{%s},'quantization_config':{%s,'novel':1}",
                             mlx.settings, fp8.settings),
                     mlx.tensors);
    assert_doubted(NONE, "novel");
}

static void check_tensor(family f, const char *tensor, int doubted, const char *cause) {
    write_checkpoint(text_of("'quantization_config':{%s}", f.settings),
                     text_of("%s;mlp.up_proj.%s", f.tensors, tensor));
    assert_doubted(doubted, cause);
}

static void so_is_an_unknown_tensor_beside_a_weight(UNUSED_STATE) {
    check_tensor(mlx, "signs F32 64", UP, "signs");
    check_tensor(fp8, "pre_quant_scale F32 8", UP, "pre_quant_scale");
    check_tensor(gptq, "spinquant_r1_type I32 1", UP, "spinquant_r1_type");
    check_tensor(compressed, "input_scale F32 1;mlp.up_proj.k_scale F32 1;mlp.up_proj.bias F32 4",
                 NONE, "");
    check_tensor(fp8, "comfy_quant U8 0 {'format':'float8_e4m3fn','convrot':false}", NONE, "");
    check_tensor(fp8, "comfy_quant U8 0 {'format':'float8_e4m3fn','convrot':true}", UP, "convrot");
    check_tensor(fp8, "comfy_quant U8 4", UP, "comfy_quant");
}

/* The weight has the longest name that a layer can, and the other tensor's starts with it. */
static void a_longer_name_is_not_beside_a_weight(UNUSED_STATE) {
    const char *weight = text_of("%01016d.weight", 0);
    write_safetensors("m",
                      text_of("{'%s':{'dtype':'F8_E4M3','shape':[2,2],'data_offsets':[0,4]},"
                              "'%s_scale':{'dtype':'F32','shape':[],'data_offsets':[4,8]},"
                              "'%s_other.signs':{'dtype':'F32','shape':[],'data_offsets':[8,12]}}",
                              weight, weight, weight),
                      NULL, 12);
    nbf_model *model = open_model("m");
    assert_int_not_equal(entry_named(model, weight).keep, NBF_KEEP_UNREAD);
    tensor_named(model, weight);
    nbf_model_destroy(model);
}

static void comfyui_has_settings_in_the_header_too(UNUSED_STATE) {
    write_safetensors("m",
                      "{'__metadata__':{'_quantization_metadata':'{\\'layers\\':{\\'a\\':{\\'"
                      "convrot\\':true}}}'},"
                      "'a.weight':{'dtype':'F8_E4M3','shape':[2,2],'data_offsets':[0,4]},"
                      "'a.weight_scale':{'dtype':'F32','shape':[],'data_offsets':[4,8]}}",
                      NULL, 8);
    nbf_model *model = open_model("m");
    assert_entry_refused(model, "a.weight", NBF_UNSUPPORTED, "does not know convrot");
    nbf_model_destroy(model);
}

static void check_transform(const char *target, const char *location, int doubted) {
    check_settings(compressed,
                   text_of("'transform_config':{'config_groups':{'R':{'apply':[{'targets':['%s'],'"
                           "location':'%s'}]}}}",
                           target, location),
                   doubted, "transform_config");
}

static void only_rotations_at_run_time_are_refused(UNUSED_STATE) {
    check_settings(gptq, "'rotation':'hadamard'", DOWN, "rotation");
    check_settings(gptq, "'rotation':'novel'", LAYERS, "rotation");
    check_settings(auto_round, "'rotation_config':{'block_size':32}", LAYERS, "rotation_config");
    check_settings(auto_round, "'hadamard_config':{'block_size':32}", LAYERS, "hadamard_config");
#define SPIN "'spinquant_config':{'r1':true,'r2':true,'r3':true,"
    check_settings(auto_round, SPIN "'online_r1_rotation':false,'r4':false}", NONE, "");
    check_settings(auto_round, SPIN "'online_r1_rotation':false,'r4':true}", DOWN,
                   "spinquant_config");
    check_settings(auto_round, SPIN "'online_r1_rotation':true,'r4':false}", LAYERS,
                   "spinquant_config");
    check_transform("re:.*down_proj$", "input", DOWN);
    check_transform("mlp.up_proj", "output", UP);
    check_transform("lm_head", "input", HEAD);
    check_transform("Linear", "input", LAYERS);
    check_transform("re:.*(up|down)_proj", "novel", LAYERS);
    check_transform("Linear", "weight_input", NONE);
    check_transform("LlamaAttention", "k_cache", NONE);
    write_checkpoint("'quantization_config':{'transform_config':{'config_groups':{'R':{'apply':[{'"
                     "targets':['re:.*norm'],'location':'output'}]}}}}",
                     "norm.weight F16 8");
    nbf_model *model = open_model("m");
    assert_entry_refused(model, "norm.weight", NBF_UNSUPPORTED, "transform_config");
    nbf_model_destroy(model);
    write_text("hadamard_packing.json", json_of("{'tensors':[{'name':'lm_head.weight'}]}"));
    check_settings(fp8, "'fmt':'e4m3'", HEAD, "hadamard_packing.json");
}

static void write_rotated_gguf(bool listed) {
    start_gguf(3, NBF_COUNT(weights), listed ? 3 : 1);
    put_number_key("prism.hadamard.version", 1);
    for (size_t i = 0; listed && i < 2; i++) {
        put_array_key(text_of("prism.hadamard.%sweight_names", i ? "inverse_" : ""), 8, 1);
        put_string(weights[i ? 3 : 1]);
    }
    for (size_t i = 0; i < NBF_COUNT(weights); i++) put_tensor(weights[i], 32, 2, 32 * i);
    saved("m", 32 * NBF_COUNT(weights));
}

static void gguf_lists_its_rotated_weights(UNUSED_STATE) {
    enum { EMBEDDING = 8 };
    write_rotated_gguf(true);
    assert_doubted(DOWN | EMBEDDING, "prism.hadamard");
    write_rotated_gguf(false);
    assert_doubted(LAYERS | EMBEDDING, "prism.hadamard");
}

int main(void) {
    const struct CMUnitTest tests[] = {FILE_TEST(an_unknown_setting_that_is_on_is_refused),
                                       FILE_TEST(ordinary_settings_raise_no_doubt),
                                       FILE_TEST(that_of_one_layer_costs_no_other),
                                       FILE_TEST(the_settings_that_mlx_left_behind_do_not_count),
                                       FILE_TEST(so_is_an_unknown_tensor_beside_a_weight),
                                       FILE_TEST(a_longer_name_is_not_beside_a_weight),
                                       FILE_TEST(comfyui_has_settings_in_the_header_too),
                                       FILE_TEST(only_rotations_at_run_time_are_refused),
                                       FILE_TEST(gguf_lists_its_rotated_weights)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
