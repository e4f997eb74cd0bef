/* GGUF containers, whole and damaged. */
#include "tests/support/gguf_files.h"
#include "tests/support/models.h"

static void other_types_do_not_block_their_file(UNUSED_STATE) {
    start_gguf(3, 3, 0);
    put_tensor("shorts", 32, 25, 0);
    put_tensor("future", 32, 1000, 96);
    put_tensor("good", 32, 8, 128);
    nbf_model *model = open_model(saved("m.gguf", 162));
    nbf_tensor t = NBF_INIT(nbf_tensor);
    REFUSED(nbf_model_tensor(model, 0, &t, &error), NBF_UNSUPPORTED,
            "m.gguf: tensor shorts: nibfold does not read GGUF type I16");
    REFUSED(nbf_model_tensor(model, 1, &t, &error), NBF_UNSUPPORTED,
            "tensor future: nibfold does not know GGUF type 1000");
    assert_int_equal(tensor_named(model, "good").type, NBF_I8);
    nbf_model_destroy(model);
}

static void damaged_gguf_is_named(UNUSED_STATE) {
    start_gguf(4, 0, 0);
    assert_model_refused(saved("m", 0), NBF_UNSUPPORTED, "m: GGUF version 4");
    start_gguf(3u << 24, 0, 0);
    assert_model_refused(saved("m", 0), NBF_UNSUPPORTED, "big-endian");
    start_gguf(3, UINT64_MAX, 0);
    assert_model_refused(saved("m", 0), NBF_UNSUPPORTED, "claims 18446744073709551615 tensors");
    start_gguf(3, 0, 1);
    put_string("deep");
    put(9, 4);
    for (int i = 0; i < 100; i++) put(9, 4), put(1, 8);
    assert_model_refused(saved("m", 0), NBF_UNSUPPORTED, "key deep: arrays nest deeper");
    start_gguf(3, 0, 1);
    put_string("general.alignment");
    put(4, 8);
    assert_model_refused(saved("m", 0), NBF_INVALID, "general.alignment is 0");
    const struct {
        const char *second;
        uint64_t k, offset;
        const char *words;
    } cases[] = {{"b", 32, 32, "tensor b starts at byte 160 and overlaps tensor a"},
                 {"b", 32, 96, "m: tensor b: its 34 bytes at offset 96 run past the end"},
                 {"b", 32, UINT64_MAX - 8, "run past the end"},
                 {"b", 40, 64, "tensor b: rows of 40"},
                 {"b", UINT64_MAX, 64, "overflows"},
                 {"a", 32, 64, "tensor a: the name is taken"}};
    for (size_t i = 0; i < NBF_COUNT(cases); i++) {
        start_gguf(3, 2, 0);
        put_tensor("a", 32, 8, 0);
        put_tensor(cases[i].second, cases[i].k, 8, cases[i].offset);
        assert_model_refused(saved("m", 100), NBF_INVALID, cases[i].words);
    }
}

static void every_truncation_is_refused(UNUSED_STATE) {
    const contents whole = read_file(TESTS_DIR "/golden/mxfp4.gguf");
    for (size_t bytes = 1; bytes < 2046; bytes += bytes < 800 ? 1 : 89) {
        write_file("m", whole.data, bytes);
        assert_model_refused("m", NBF_INVALID, "truncated");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {FILE_TEST(other_types_do_not_block_their_file),
                                       FILE_TEST(damaged_gguf_is_named),
                                       FILE_TEST(every_truncation_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
