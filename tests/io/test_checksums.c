/* Damage to a packed file does not go unnoticed. */
#include "tests/support/checkpoints.h"

static nbf_status open_and_verify(const char *path) {
    nbf_model *model = NULL;
    NBF_TRY(nbf_model_open(path, NULL, &model, &error));
    const nbf_status status = nbf_model_verify(model, &error);
    nbf_model_destroy(model);
    return status;
}

static void stored_files_verify(UNUSED_STATE) {
    OK(open_and_verify(TESTS_DIR "/data/whole-gguf.safetensors"));
    OK(open_and_verify(TESTS_DIR "/data/whole-llama.safetensors"));
    REFUSED(open_and_verify(TESTS_DIR "/data/version-1.safetensors"), NBF_UNSUPPORTED,
            "version-1.safetensors: the file has no checksums");
    REFUSED(open_and_verify(TESTS_DIR "/golden/q5_k.gguf"), NBF_UNSUPPORTED, "no checksums");
}

static void a_flipped_bit_anywhere_is_found(UNUSED_STATE) {
    const contents file = read_file(TESTS_DIR "/data/whole-gguf.safetensors");
    for (size_t at = 0; at < file.bytes; at++) {
        const uint8_t bit = (uint8_t)(1 << random_below(8));
        file.data[at] ^= bit;
        write_file("m", file.data, file.bytes);
        file.data[at] ^= bit;
        CHECK(open_and_verify("m") != NBF_OK && !strstr(error.message, "no checksums"),
              "bit %#x of byte %zu went unnoticed", bit, at);
    }
}

static void appended_bytes_are_found(UNUSED_STATE) {
    const contents file = read_file(TESTS_DIR "/data/whole-gguf.safetensors");
    write_file("m", file.data, file.bytes + 1);
    REFUSED(open_and_verify("m"), NBF_INVALID, "m: the file has bytes after its last tensor");
}

static void flip(const contents *file, const char *text) {
    size_t at = 0;
    while (memcmp(file->data + at, text, strlen(text)) != 0) assert_true(++at < file->bytes);
    file->data[at] ^= 1;
    write_file("m", file->data, file->bytes);
}

static void damage_is_named_and_does_not_stop_opening(UNUSED_STATE) {
    nbf_writer *writer = NULL;
    OK(nbf_writer_create_packed("m", &writer, &error));
    add_tensor(writer, text_of("z U8 3 65"));
    add_tensor(writer, text_of("empty F32 0"));
    add_tensor(writer, text_of("sound F32 4 66"));
    add_tensor(writer, text_of("a F32 4 67"));
    OK(nbf_writer_attach(writer, "config.json", "{\"n\":1234}", 10, &error));
    OK(nbf_writer_commit(writer, &error));
    nbf_writer_destroy(writer);
    OK(open_and_verify("m"));

    const contents file = read_file("m");
    flip(&file, "AAA");
    flip(&file, "CCC");
    nbf_model *model = open_model("m");
    REFUSED(nbf_model_verify(model, &error), NBF_INVALID,
            "m: the checksum is wrong for 2 tensors: z, a");
    assert_int_equal((uintptr_t)entry_named(model, "sound").array % 16, 0);
    nbf_model_destroy(model);
    flip(&file, "1234");
    assert_model_refused("m", NBF_INVALID, "config.json is damaged");
    flip(&file, "sound");
    assert_model_refused("m", NBF_INVALID, "m: the header is damaged");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(stored_files_verify), FILE_TEST(a_flipped_bit_anywhere_is_found),
        FILE_TEST(appended_bytes_are_found), FILE_TEST(damage_is_named_and_does_not_stop_opening)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
