/* The golden vectors again, through files as people have them. */
#include "tests/support/golden.h"
#include "tests/support/models.h"

static void gguf_files(UNUSED_STATE) {
    for (golden g = open_golden("gguf"); next_case(&g);) {
        nbf_model *model = open_model(golden_path(&g, golden_text(&g, "file")));
        const nbf_tensor expected = golden_field(&g, "");
        assert_entry_equals(model, golden_text(&g, "name"), &expected);
        assert_string_equal(entry_named(model, golden_text(&g, "name")).format,
                            golden_text(&g, "type"));
        nbf_model_destroy(model);
    }
}

/* Opens the set's own file in a folder with this configuration, and checks the current case. */
static void check_case(const golden *g, const char *file, const char *config,
                       const char *expected_field) {
    write_text(file, json_of(config));
    nbf_model *model = open_model(".");
    const nbf_tensor expected = golden_field(g, expected_field);
    const char *name = text_of("%s.weight", golden_text(g, "name"));
    assert_entry_equals(model, name, &expected);
    assert_int_equal(entry_named(model, name).role,
                     expected.rank == 2 ? NBF_ROLE_LINEAR : NBF_ROLE_OTHER);
    REFUSED(
        nbf_model_find(model, text_of("%s.scales", golden_text(g, "name")), &(size_t){0}, &error),
        NBF_INVALID, "no tensor");
    nbf_model_destroy(model);
    remove(file);
}

static void mlx_folders(UNUSED_STATE) {
    golden g = open_golden("mlx");
    write_file("model.safetensors", g.file.data, g.file.bytes);
    while (next_case(&g)) {
        const char *own = text_of("'bits':%s,'group_size':%s", golden_text(&g, "bits"),
                                  golden_text(&g, "group_size"));
        check_case(&g, "config.json", text_of("{'quantization':{%s}}", own), "expected_f32");
        check_case(&g, "config.json",
                   text_of("{'quantization':{'bits':4,'group_size':64,'%s':{%s}}}",
                           golden_text(&g, "name"), own),
                   "expected_f32");
    }
}

static void gptq_awq_and_compressed_tensors_folders(UNUSED_STATE) {
    golden g = open_optional_golden("checkpoints");
    write_file("model.safetensors", g.file.data, g.file.bytes);
    while (next_case(&g)) {
        const char *scheme = golden_text(&g, "scheme"), *bits = golden_text(&g, "bits"),
                   *block = golden_text(&g, "block");
        const char *settings = text_of(
            scheme[0] == 'c' ? "'config_groups':{'a':{'weights':{'num_bits':%s,'group_size':%s}}}"
                             : "'bits':%s,'group_size':%s",
            bits, block);
        check_case(&g, "config.json",
                   text_of("{'quantization_config':{'quant_method':'%s',%s}}", scheme, settings),
                   "expected");
        if (scheme[0] == 'g')
            check_case(&g, "quantize_config.json", text_of("{%s}", settings), "expected");
        if (scheme[0] == 'a')
            check_case(&g, "quant_config.json",
                       text_of("{'w_bit':4,'q_group_size':%s,'version':'GEMM'}", block),
                       "expected");
    }
    const char *const configs[][2] = {
        {NULL, "no config.json beside it"},
        {"{'quantization_config':{'quant_method':'awq','version':'gemv'}}", "not gemv"},
        {"{'quantization_config':{'quant_method':'awq'}}", "do not fit AWQ"},
        {"{'quantization_config':{'quant_method':'gptq','checkpoint_format':'marlin'}}", "marlin"}};
    for (size_t i = 0; i < NBF_COUNT(configs); i++) {
        if (configs[i][0]) write_text("config.json", json_of(configs[i][0]));
        nbf_model *model = open_model("model.safetensors");
        const nbf_model_entry e = entry_named(model, "p00.weight");
        CHECK(e.problem && strstr(e.problem, configs[i][1]) &&
                  strstr(e.problem, "model.safetensors: tensor p00.weight"),
              "%s", e.problem);
        assert_int_equal(tensor_named(model, "p00.expected").type, NBF_F32);
        nbf_model_destroy(model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(gguf_files), FILE_TEST(mlx_folders),
                                       FILE_TEST(gptq_awq_and_compressed_tensors_folders)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
