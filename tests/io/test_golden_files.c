/* The golden vectors again, through files as people have them. */
#include "tests/support/golden.h"
#include "tests/support/models.h"

/* The values with K last, which is how weights give their rows. */
static const float *as_rows(const nbf_tensor *dense, nbf_orientation orientation) {
    if (orientation == NBF_NK) return dense->data;
    const int64_t k = dense->shape[dense->rank - 2], n = dense->shape[dense->rank - 1];
    float *rows = scratch(dense->bytes);
    for (int64_t i = 0; i < element_count(dense); i++)
        rows[i / (n * k) * n * k + i % n * k + i / n % k] = ((const float *)dense->data)[i];
    return rows;
}

/* The entry's weights keep its width and its values, and so does a packed file of them. */
static nbf_weights_info check_packing(const nbf_model *model, const char *name,
                                      const nbf_tensor *expected) {
    const nbf_model_entry e = entry_named(model, name);
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    nbf_weights *weights = NULL;
    nbf_writer *writer = NULL;
    float *rows = scratch(expected->bytes);
    OK(nbf_model_weights(model, index_named(model, name), &weights, &error));
    OK(nbf_weights_describe(weights, &info, &error));
    assert_int_equal(nbf_type_bits(info.type), nbf_type_bits(e.type));
    assert_int_equal(info.k, e.shape[e.rank - (e.orientation == NBF_KN ? 2 : 1)]);
    assert_int_equal(info.block_k, e.block);
    OK(nbf_weights_read_rows(weights, 0, info.n, NBF_F32, rows, expected->bytes, &error));
    assert_same_floats(rows, as_rows(expected, e.orientation), element_count(expected));

    OK(nbf_writer_create("packed", &writer, &error));
    OK(nbf_writer_add_weights(writer, &e, weights, &error));
    OK(nbf_writer_commit(writer, &error));
    nbf_writer_destroy(writer);
    nbf_weights_destroy(weights);
    nbf_model *packed = open_model("packed");
    assert_entry_equals(packed, name, expected);
    nbf_model_destroy(packed);
    return info;
}

static void check_gguf_set(golden g) {
    while (next_case(&g)) {
        nbf_model *model = open_model(golden_path(&g, golden_text(&g, "file")));
        const char *name = golden_text(&g, "name"), *type = golden_text(&g, "type");
        const nbf_tensor expected = golden_field(&g, "");
        assert_string_equal(entry_named(model, name).format, type);
        assert_entry_equals(model, name, &expected);
        assert_true(check_packing(model, name, &expected).interleaved);
        nbf_model_destroy(model);
    }
}

static void gguf_files(UNUSED_STATE) { check_gguf_set(open_golden("gguf")); }
static void every_gguf_type(UNUSED_STATE) { check_gguf_set(open_optional_golden("gguf_types")); }

static void check_folders(const char *kind) {
    /* For a lone stack of FP8 experts, which nothing else orients. */
    const nbf_model_options upright = {.size = sizeof upright, .force_orientation = true};
    for (golden g = open_optional_golden(kind); next_case(&g);) {
        nbf_model *model =
            open_with(golden_path(&g, text_of("%s/%s", kind, golden_text(&g, "name"))), &upright);
        const char *name = golden_text(&g, "entry");
        const nbf_model_entry e = entry_named(model, name);
        const nbf_tensor expected = golden_field(&g, "");
        assert_entry_equals(model, name, &expected);
        assert_int_equal(nbf_model_count(model), 1); /* it took all its parts */
        assert_string_equal(e.format, golden_text(&g, "format"));
        assert_string_equal(nbf_type_name(e.type), golden_text(&g, "codes"));
        assert_int_equal(e.orientation, golden_number(&g, "mirrored") ? NBF_KN : NBF_NK);
        assert_null(e.array);
        const nbf_weights_info info = check_packing(model, name, &expected);
        assert_int_equal(info.interleaved, e.block % 16 == 0 || e.block == info.k);
        nbf_model_destroy(model);
    }
}

static void model_folders(UNUSED_STATE) { check_folders("models"); }
static void folders_of_each_writer(UNUSED_STATE) {
    check_folders("writers");
    check_folders("gptqmodel_5.8.0");
    check_folders("gptqmodel_7.3.1");
    check_folders("gptqmodel_7.3.4");
}

/* Opens the set's own file in a folder with this configuration, and checks the current case. */
static void check_case(const golden *g, const char *file, const char *config,
                       const char *expected_field) {
    write_text(file, json_of(config));
    nbf_model *model = open_model(".");
    const nbf_tensor expected = golden_field(g, expected_field);
    const char *name = text_of("%s.weight", golden_text(g, "name"));
    assert_entry_equals(model, name, &expected);
    assert_int_equal(nbf_type_bits(entry_named(model, name).type), golden_number(g, "bits"));
    check_packing(model, name, &expected);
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
    const struct CMUnitTest tests[] = {
        FILE_TEST(gguf_files),    FILE_TEST(every_gguf_type),
        FILE_TEST(model_folders), FILE_TEST(folders_of_each_writer),
        FILE_TEST(mlx_folders),   FILE_TEST(gptq_awq_and_compressed_tensors_folders)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
