/* Each allocation fails in turn, Jansson's too, while a model is read and written again. */
#include "tests/support/allocations.h"
#include "tests/support/checkpoints.h"

#include <jansson.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
__typeof__(json_loadb) __real_json_loadb, __wrap_json_loadb;

/* A parse counts as one allocation: what happens within it is Jansson's affair. */
json_t *__wrap_json_loadb(const char *text, size_t bytes, size_t flags, json_error_t *problem) {
    *problem = (json_error_t){0};
    if (!granted(bytes)) return NULL;
    json_set_alloc_funcs(__real_malloc, free);
    json_t *root = __real_json_loadb(text, bytes, flags, problem);
    json_set_alloc_funcs(__wrap_malloc, free);
    return root;
}
// NOLINTEND(bugprone-reserved-identifier)

static nbf_status copy_entry(const nbf_model *model, size_t index, nbf_writer *writer) {
    nbf_model_entry e = NBF_INIT(nbf_model_entry);
    nbf_raw raw = NBF_INIT(nbf_raw);
    nbf_weights *weights = NULL;
    OK(nbf_model_describe(model, index, &e, &error));
    OK(nbf_model_raw(model, index, 0, &raw, &error));
    if (e.keep) return nbf_writer_add_raw(writer, &raw, &error);
    NBF_TRY(nbf_model_weights(model, index, &weights, &error));
    const nbf_status status = nbf_writer_add_weights(writer, &e, weights, &error);
    nbf_weights_destroy(weights);
    return status;
}

static uint64_t digest_of(const nbf_metadata *value) {
    uint64_t digest = nbf_hash(value->count, (uint64_t)value->integer);
    for (const char *c = value->key; c && *c; c++) digest = nbf_hash(digest, (uint8_t)*c);
    for (const char *c = value->text; c && *c; c++) digest = nbf_hash(digest, (uint8_t)*c);
    for (size_t i = 0; nbf_metadata_item(value, i); i++)
        digest = nbf_hash(digest, digest_of(nbf_metadata_item(value, i)));
    return digest;
}

/* What it read of the metadata goes into the file as well. */
static nbf_status copy_model(const char *path, nbf_model **model, nbf_writer **writer) {
    nbf_metadata *root = NULL;
    NBF_TRY(nbf_model_open(path, NULL, model, &error));
    NBF_TRY(nbf_model_metadata(*model, NULL, &root, &error));
    const uint64_t digest = digest_of(root);
    nbf_metadata_destroy(root);
    NBF_TRY(nbf_writer_create_packed("out", writer, &error));
    NBF_TRY(nbf_writer_attach(*writer, "digest", &digest, sizeof digest, &error));
    for (size_t i = 0; i < nbf_model_count(*model); i++) NBF_TRY(copy_entry(*model, i, *writer));
    const char *name = NULL;
    for (size_t i = 0; (name = nbf_model_attachment_name(*model, i)); i++) {
        const void *data = NULL;
        size_t bytes = 0;
        OK(nbf_model_attachment(*model, name, &data, &bytes, &error));
        NBF_TRY(nbf_writer_attach(*writer, name, data, bytes, &error));
    }
    return nbf_writer_commit(*writer, &error);
}

static nbf_status try_with_failure_at(int allocation, const char *path) {
    nbf_model *model = NULL;
    nbf_writer *writer = NULL;
    remove("out");
    allocations = 0;
    fail_at_allocation = allocation;
    const nbf_status status = copy_model(path, &model, &writer);
    fail_at_allocation = -1;
    nbf_writer_destroy(writer);
    nbf_model_destroy(model);
    return status;
}

static void check_every_failure(const char *path) {
    OK(try_with_failure_at(-1, path));
    const int count = allocations;
    const contents right = read_file("out");
    assert_true(count > 50);
    for (int round = 0; round < 2 * count; round++) {
        in_case("%s, allocation %d", path, round / 2);
        memory_stays_short = round % 2;
        const nbf_status status = try_with_failure_at(round / 2, path);
        if (status == NBF_OK) { /* Jansson can do without some */
            const contents written = read_file("out");
            CHECK(written.bytes == right.bytes && !memcmp(written.data, right.data, right.bytes),
                  "the output differs");
            continue;
        }
        REFUSED(status, NBF_NO_MEMORY, "memory");
        CHECK(count_files("out") == 0, "a file is left");
    }
}

static void shards_with_a_quantized_weight(UNUSED_STATE) {
    write_text("config.json",
               json_of("{'text_config':{'quantization_config':{'bits':4}},'a':NaN}"));
    write_text("quantize_config.json", json_of("{'group_size':32,'sym':false}"));
    write_text("vocab.txt", "a");
    write_text("model.safetensors.index.json",
               json_of("{'weight_map':{'a.qweight':'1.safetensors','b':'2.safetensors'}}"));
    write_tensors("1.safetensors", "a.qweight I32 8,8;a.scales F16 2,8;a.qzeros I32 2,1;b I64 1");
    write_safetensors("2.safetensors",
                      "{'__metadata__':{'format':'pt'},"
                      "'b':{'dtype':'I64','shape':[1],'data_offsets':[0,8]}}",
                      NULL, 8);
    check_every_failure("2.safetensors");
}

static void doubts_and_amendments(UNUSED_STATE) {
    write_checkpoint(
        "'quantization_config':{'quant_method':'fp8','rotation':'random','dynamic':{'b':{'new':1,'"
        "sym':false}},"
        "'config_groups':{'x':{'weights':{'num_bits':8}}}}",
        "q.weight F16 4,8;q.scale_weight F32 1;b.weight F8_E4M3 4,8;b.weight_scale F32 1;"
        "b.comfy_quant U8 0 {'format':'x'};down_proj.weight F16 4,8");
    check_every_failure("m");
}

static void gguf_and_packed_files(UNUSED_STATE) {
    check_every_failure(TESTS_DIR "/golden/whole/split");
    check_every_failure(TESTS_DIR "/data/whole-gguf.safetensors");
}

int main(void) {
    json_set_alloc_funcs(__wrap_malloc, free);
    const struct CMUnitTest tests[] = {FILE_TEST(shards_with_a_quantized_weight),
                                       FILE_TEST(doubts_and_amendments),
                                       FILE_TEST(gguf_and_packed_files)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
