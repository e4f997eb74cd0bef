/* Hyperparameters, tokenizers and raw bytes, from a model's own files and from a packed one. */
#include "tests/support/checkpoints.h"
#include "tests/support/gguf_files.h"

static nbf_metadata *metadata_of(const char *path, const char *name) {
    nbf_model *model = open_model(path);
    nbf_metadata *root = NULL;
    OK(nbf_model_metadata(model, name, &root, &error));
    nbf_model_destroy(model);
    return root;
}

static const nbf_metadata *at(const nbf_metadata *root, const char *path, nbf_metadata_kind kind) {
    const nbf_metadata *value = NULL;
    OK(nbf_metadata_find(root, path, NBF_METADATA_ANY, &value, &error));
    CHECK(value->kind == kind, "%s is of kind %d, not %d", path, value->kind, kind);
    return value;
}

static void assert_text(const nbf_metadata *value, const char *text, size_t bytes) {
    assert_int_equal(value->count, bytes);
    assert_memory_equal(value->text, text, bytes + 1);
}

static void check_gguf_keys(const char *path) {
    static const struct {
        const char *key;
        int64_t value;
    } integers[] = {{"test.uint8", 255},         {"test.int8", -128},
                    {"test.uint16", 65535},      {"test.int16", -32768},
                    {"test.uint32", UINT32_MAX}, {"test.int32", INT32_MIN},
                    {"test.int64", INT64_MIN},   {"llama.embedding_length", 32}};
    nbf_metadata *root = metadata_of(path, NULL);
    for (size_t i = 0; i < NBF_COUNT(integers); i++)
        assert_true(at(root, integers[i].key, NBF_METADATA_INTEGER)->integer == integers[i].value);
    assert_true(at(root, "test.uint64", NBF_METADATA_REAL)->real == 0x1p64);
    assert_true(at(root, "test.float32", NBF_METADATA_REAL)->real == (double)1e-5f);
    assert_true(at(root, "test.float64", NBF_METADATA_REAL)->real == -(double)INFINITY);
    assert_int_equal(at(root, "test.bool", NBF_METADATA_BOOLEAN)->integer, 1);
    assert_text(at(root, "test.string", NBF_METADATA_STRING), "na\xc3\xafve\0text", 11);
    const nbf_metadata *nested = at(root, "test.nested", NBF_METADATA_ARRAY),
                       *tokens = at(root, "tokenizer.ggml.tokens", NBF_METADATA_ARRAY),
                       *scores = at(root, "tokenizer.ggml.scores", NBF_METADATA_ARRAY);
    assert_int_equal(nbf_metadata_item(nbf_metadata_item(nested, 1), 0)->integer, 3);
    assert_text(nbf_metadata_item(tokens, 2), "\xff", 1);
    assert_null(nbf_metadata_item(tokens, 3));
    assert_null(nbf_metadata_item(nbf_metadata_item(tokens, 1), 0));
    assert_true(nbf_metadata_item(scores, 1)->real == -1.5);
    assert_string_equal(nbf_metadata_item(root, 0)->key, "general.architecture");
    nbf_metadata_destroy(root);
}

static void keys_of_gguf(UNUSED_STATE) {
    check_gguf_keys(TESTS_DIR "/golden/whole/split/model-00002-of-00002.gguf");
    check_gguf_keys(TESTS_DIR "/data/whole-gguf.safetensors");
}

static void check_llama(const char *path) {
    nbf_metadata *config = metadata_of(path, NULL),
                 *tokenizer = metadata_of(path, "tokenizer.json");
    assert_int_equal(at(config, "hidden_size", NBF_METADATA_INTEGER)->integer, 32);
    assert_true(at(config, "rope_parameters.rope_theta", NBF_METADATA_REAL)->real == 10000);
    assert_true(isinf(nbf_metadata_item(at(config, "limit", NBF_METADATA_ARRAY), 1)->real));
    assert_int_equal(at(tokenizer, "model.vocab", NBF_METADATA_OBJECT)->count, 272);
    assert_int_equal(at(tokenizer, "model.vocab..", NBF_METADATA_INTEGER)->integer, 14);
    nbf_metadata_destroy(config);
    nbf_metadata_destroy(tokenizer);

    nbf_model *model = open_model(path);
    const contents file = read_file(TESTS_DIR "/golden/whole/llama/tokenizer_config.json");
    const void *data = NULL;
    size_t bytes = 0;
    OK(nbf_model_attachment(model, "tokenizer_config.json", &data, &bytes, &error));
    assert_int_equal(bytes, file.bytes);
    assert_memory_equal(data, file.data, bytes);
    REFUSED(nbf_model_attachment(model, "vocab.txt", &data, &bytes, &error), NBF_INVALID,
            "the model has no vocab.txt");
    assert_string_equal(nbf_model_attachment_name(model, 1), "config.json");
    assert_null(nbf_model_attachment_name(model, 5));
    assert_int_equal(nbf_model_count(model), 11);
    assert_true(entry_named(model, "model.embed_tokens.weight").output_layer);
    nbf_model_destroy(model);
}

static void configuration_and_tokenizer(UNUSED_STATE) {
    check_llama(TESTS_DIR "/golden/whole/llama");
    check_llama(TESTS_DIR "/data/whole-llama.safetensors");
}

static void all_that_python_writes_is_read(UNUSED_STATE) {
    write_checkpoint(
        "'nan':NaN,'low':-Infinity,'most':9223372036854775807,'word':'NaN',"
        "'huge':1000000000000000019884624838656,'twice':1,'twice':2,"
        "'labels':{'\\u0000':'\\u0000','half':'\\\\\\ud800!\\udc00','pair':'\\ud83d\\ude00'}",
        "a F16 4");
    nbf_metadata *root = metadata_of("m", NULL);
    assert_true(isnan(at(root, "nan", NBF_METADATA_REAL)->real));
    assert_true(at(root, "low", NBF_METADATA_REAL)->real == -(double)INFINITY);
    assert_true(at(root, "most", NBF_METADATA_INTEGER)->integer == INT64_MAX);
    assert_true(at(root, "huge", NBF_METADATA_REAL)->real == 1e30);
    assert_int_equal(at(root, "twice", NBF_METADATA_INTEGER)->integer, 2);
    assert_text(at(root, "word", NBF_METADATA_STRING), "NaN", 3);
    assert_text(at(root, "labels.\xef\xbf\xbd", NBF_METADATA_STRING), "\0", 1);
    assert_text(at(root, "labels.half", NBF_METADATA_STRING), "\\\xef\xbf\xbd!\xef\xbf\xbd", 8);
    assert_text(at(root, "labels.pair", NBF_METADATA_STRING), "\xf0\x9f\x98\x80", 4);
    assert_int_equal(root->count, 7);
    nbf_metadata_destroy(root);
}

static void finding_checks_the_kind(UNUSED_STATE) {
    write_checkpoint("'a':{'b':1,'c':2.0},'a.b':0.5,'none':null", "a F16 4");
    nbf_metadata *root = metadata_of("m", NULL);
    const nbf_metadata *value = NULL;
    OK(nbf_metadata_find(root, "a.c", NBF_METADATA_INTEGER, &value, &error));
    assert_int_equal(value->integer, 2);
    OK(nbf_metadata_find(nbf_metadata_item(root, 0), "b", NBF_METADATA_REAL, &value, &error));
    assert_true(value->real == 1);
    REFUSED(nbf_metadata_find(root, "a.b", NBF_METADATA_INTEGER, &value, &error), NBF_INVALID,
            "key a.b is a real number, not an integer");
    REFUSED(nbf_metadata_find(root, "none", NBF_METADATA_INTEGER, &value, &error), NBF_INVALID,
            "is null");
    REFUSED(nbf_metadata_find(root, "a.b.c", NBF_METADATA_ANY, &value, &error), NBF_INVALID,
            "no key a.b.c");
    assert_null(value);
    nbf_metadata_destroy(root);
    remove("config.json");
    root = metadata_of("m", NULL);
    assert_true(root->kind == NBF_METADATA_OBJECT && root->count == 0);
    nbf_metadata_destroy(root);
}

static nbf_raw raw_named(const nbf_model *model, const char *name, size_t part) {
    nbf_raw raw = NBF_INIT(nbf_raw);
    OK(nbf_model_raw(model, index_named(model, name), part, &raw, &error));
    return raw;
}

static void every_entry_has_raw_bytes(UNUSED_STATE) {
    nbf_model *model =
        open_checkpoint("'quantization_config':{'quant_method':'awq','version':'gemv'}",
                        "a.qweight I32 8,8 1;a.qzeros I32 2,1 2;a.scales F16 2,8 3");
    assert_int_equal(entry_named(model, "a.weight").raw_count, 3);
    nbf_raw raw = raw_named(model, "a.weight", 1);
    assert_string_equal(raw.name, "a.scales");
    assert_true(!raw.from_gguf && raw.bytes == 32 && raw.shape[1] == 8 &&
                *(const char *)raw.data == 3);
    REFUSED(nbf_model_raw(model, 0, 3, &raw, &error), NBF_INVALID, "part 3 is not among the 3");
    nbf_model_destroy(model);

    start_gguf(3, 3, 0);
    put_tensor("future", 32, 1000, 0);
    put_tensor("lattice", 256, 17, 64);
    put_tensor("last", 32, 1001, 160);
    model = open_model(saved("m.gguf", 170));
    raw = raw_named(model, "lattice", 0);
    assert_true(raw.from_gguf && raw.ggml_type == 17 && raw.bytes == 74);
    assert_int_equal(raw_named(model, "future", 0).bytes, 64);
    assert_ptr_equal((const char *)raw_named(model, "future", 0).data + 64, raw.data);
    assert_int_equal(raw_named(model, "last", 0).bytes, 10);
    nbf_model_destroy(model);
}

static void a_packed_file_may_hold_raw_blocks(UNUSED_STATE) {
    nbf_model *source = open_model(TESTS_DIR "/golden/whole/split"),
              *packed = open_model(TESTS_DIR "/data/whole-gguf.safetensors");
    const nbf_raw before = raw_named(source, "blk.0.ffn_down.weight", 0),
                  after = raw_named(packed, "blk.0.ffn_down.weight", 0);
    assert_true(after.from_gguf && after.ggml_type == before.ggml_type &&
                after.bytes == before.bytes);
    assert_string_equal(after.format, "IQ2_XS");
    assert_string_equal(NBF_SHAPE_TEXT(&after), "[2, 256]");
    assert_memory_equal(after.data, before.data, before.bytes);
    assert_int_equal((uintptr_t)after.data % NBF_ALIGNMENT, 0);
    nbf_model_destroy(source);
    nbf_model_destroy(packed);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(keys_of_gguf),
                                       TEST(configuration_and_tokenizer),
                                       FILE_TEST(all_that_python_writes_is_read),
                                       FILE_TEST(finding_checks_the_kind),
                                       FILE_TEST(every_entry_has_raw_bytes),
                                       TEST(a_packed_file_may_hold_raw_blocks)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
