/* Which files make a model, and which copy of a tensor counts. */
#include "tests/support/checkpoints.h"
#include "tests/support/gguf_files.h"

static void write_shard(const char *path, const char *tensor) {
    write_safetensors(
        path, text_of("{'%s':{'dtype':'F32','shape':[1],'data_offsets':[0,4]}}", tensor), NULL, 4);
}

static void assert_has_both(const char *path) {
    nbf_model *model = open_model(path);
    assert_int_equal(nbf_model_count(model), 2);
    assert_non_null(strstr(entry_named(model, "b").file, "00002-of"));
    nbf_model_destroy(model);
}

static void shards_and_folders(UNUSED_STATE) {
    const char *index = "model.safetensors.index.json";
    assert_model_refused(".", NBF_INVALID, "no .safetensors or .gguf file");
    write_shard("m-00001-of-00002.safetensors", "a");
    assert_model_refused(".", NBF_IO, "shard 2 of 2: ./m-00002-of-00002.safetensors: No such file");
    write_text(index, json_of("{'weight_map':{'a':'m-00001-of-00002.safetensors','b':'m-00002-of-"
                              "00002.safetensors'}}"));
    assert_model_refused(".", NBF_IO,
                         "index.json: tensor b: ./m-00002-of-00002.safetensors: No such file");
    write_shard("m-00002-of-00002.safetensors", "c");
    assert_model_refused(index, NBF_INVALID,
                         "tensor b: its shard m-00002-of-00002.safetensors does not hold it");
    write_shard("m-00002-of-00002.safetensors", "b");
    assert_has_both(".");
    assert_has_both(index);
    assert_has_both("m-00002-of-00002.safetensors");
    write_text(index, json_of("{'weight_map':{'a':'../elsewhere'}}"));
    assert_model_refused(index, NBF_INVALID, "not a file in the index's folder");
    remove(index);
    write_shard("other.safetensors", "a");
    assert_model_refused(".", NBF_INVALID, "2 models");
}

static size_t count_of(const char *path) {
    nbf_model *model = open_model(path);
    const size_t count = nbf_model_count(model);
    nbf_model_destroy(model);
    return count;
}

static void any_numbering_is_followed(UNUSED_STATE) {
    static const struct {
        const char *start, *end;
        int digits, first, last;
    } sets[] = {{"zero-", "-of-00002", 5, 0, 2}, {"six-", "-of-000003", 5, 1, 3},
                {"short-", "-of-11", 1, 1, 11},  {"padded-", "-of-11", 2, 1, 11},
                {"more-", "-of-00002", 5, 1, 3}, {"m.safetensors-", "-of-00002", 5, 1, 2}};
    for (size_t i = 0; i < NBF_COUNT(sets); i++) {
        const char *paths[12];
        for (int n = sets[i].first; n <= sets[i].last; n++) {
            paths[n] =
                text_of("%s%0*d%s.safetensors", sets[i].start, sets[i].digits, n, sets[i].end);
            write_shard(paths[n], text_of("t%d", n));
        }
        const int count = sets[i].last - sets[i].first + 1;
        for (int n = sets[i].first; n <= sets[i].last; n++)
            assert_int_equal(count_of(paths[n]), count);
        assert_int_equal(count_of("."), count);
        remove(paths[1]);
        assert_model_refused(".", NBF_IO, "shard 1 of ");
        for (int n = sets[i].first; n <= sets[i].last; n++) remove(paths[n]);
    }
}

static void the_index_decides(UNUSED_STATE) {
    const char *const first = "model-00001-of-00001.safetensors",
                      *const index = "model.safetensors.index.json",
                      *const names[] = {".", first, "overlay.safetensors", index};
    write_tensors(first, "a U8 1 1;b U8 1 1;unlisted U8 1");
    write_tensors("overlay.safetensors", "a U8 1 2;b U8 1 2");
    write_tensors("model-00002-of-00001.safetensors", "stale U8 1");
    write_text(index,
               json_of(text_of("{'weight_map':{'a':'overlay.safetensors','b':'%s'}}", first)));
    write_text("other.safetensors.index.json",
               json_of("{'weight_map':{'stale':'model-00002-of-00001.safetensors'}}"));
    for (size_t i = 0; i < NBF_COUNT(names); i++) {
        nbf_model *model = open_model(names[i]);
        assert_int_equal(nbf_model_count(model), 3);
        assert_memory_equal(entry_named(model, "a").array, "\2", 1);
        assert_memory_equal(entry_named(model, "b").array, "\1", 1);
        assert_true(nbf_model_has_file(model, index));
        nbf_model_destroy(model);
    }
    write_shard("consolidated.safetensors", "a");
    assert_int_equal(count_of("consolidated.safetensors"), 1);
    write_text(index, "{\"weight_map\":");
    assert_int_equal(count_of("consolidated.safetensors"), 1);
    assert_model_refused(first, NBF_INVALID, "index.json: bad JSON");
}

static void copy_part(int number, const char *path) {
    const contents file =
        read_file(text_of(TESTS_DIR "/golden/whole/split/model-%05d-of-00002.gguf", number));
    write_file(path, file.data, file.bytes);
}

static void a_split_gguf_needs_all_its_parts(UNUSED_STATE) {
    const char *const first = "m-00001-of-00002.gguf", *const second = "m-00002-of-00002.gguf";
    copy_part(1, "renamed");
    assert_model_refused("renamed", NBF_INVALID, "renamed: its keys say that it is part 1 of 2");
    copy_part(1, first);
    assert_model_refused(first, NBF_IO, "shard 2 of 2: m-00002-of-00002.gguf: No such file");
    copy_part(1, second);
    assert_model_refused(first, NBF_INVALID, "shard 2 of 2: m-00002-of-00002.gguf: its keys say");
    start_gguf(3, 0, 0);
    saved(second, 0);
    assert_model_refused(first, NBF_INVALID, "hold 2 tensors, but split.tensors.count is 4");
    copy_part(2, second);
    assert_int_equal(count_of(second), 4);
}

static void write_gguf(const char *path, const char *key, const char *value) {
    start_gguf(3, 1, 1);
    put_text_key(key, value);
    put_tensor(path, 8, 0, 0);
    saved(path, 32);
}

static void a_folder_may_hold_companions(UNUSED_STATE) {
    write_gguf("a.gguf", "general.architecture", "clip");
    assert_int_equal(count_of("."), 1);
    write_gguf("b.gguf", "general.type", "imatrix");
    write_gguf("mmproj-F16.gguf", "general.name", "");
    write_gguf("model.gguf", "general.type", "model");
    nbf_model *model = open_model(".");
    index_named(model, "model.gguf");
    nbf_model_destroy(model);
    write_gguf("second.gguf", "general.name", "");
    assert_model_refused(".", NBF_INVALID, "2 models");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(shards_and_folders), FILE_TEST(any_numbering_is_followed),
        FILE_TEST(the_index_decides), FILE_TEST(a_split_gguf_needs_all_its_parts),
        FILE_TEST(a_folder_may_hold_companions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
