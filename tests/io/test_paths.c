/* What differs between systems' files: names, sizes past 32 bits, and files that are in use. */
#include "io/system/replacement.h"
#include "tests/support/checkpoints.h"

#include <sys/stat.h>
#include <unistd.h>

/* Greek, Japanese and a character of four bytes: no legacy code page has them all. */
#define FOREIGN "\u03b2\u30e2\U0001f642"

static void assert_holds(const char *path, size_t bytes) {
    nbf_model *model = open_model(path);
    assert_int_equal(entry_named(model, "a").bytes, bytes);
    nbf_model_destroy(model);
}

static void paths_are_utf8_and_may_be_long(UNUSED_STATE) {
    const char *folder = text_of(FOREIGN "%0100d", 0),
               *path = text_of("%s/" FOREIGN "%0180d.safetensors", folder, 0);
    assert_int_equal(mkdir(folder, 0700), 0);
    write_tensors(path, "a U8 1");
    write_tensors(path, "a U8 2");
    nbf_model *model = open_model(folder);
    assert_string_equal(entry_named(model, "a").file, path);
    assert_true(nbf_model_has_file(model, text_of("./%s", path)));
    write_tensors("other", "a U8 2");
    assert_false(nbf_model_has_file(model, "other"));
    nbf_model_destroy(model);
    assert_model_refused(FOREIGN, NBF_IO, FOREIGN ": No such file");
    assert_model_refused(text_of("%020000d", 0), NBF_IO, "");
    nbf_system_remove(path);
#ifdef _WIN32
    assert_model_refused("\xff", NBF_IO, "the path is not UTF-8");
    const wchar_t start[] = L"" FOREIGN;
    wchar_t wide[128];
    swprintf(wide, NBF_COUNT(wide), L"%ls%0100d", start, 0);
    assert_int_equal(_wrmdir(wide), 0);
#endif
}

/* On Windows, the system's own separator. */
static void neighbours_are_found_beside_the_file(UNUSED_STATE) {
    const int separator = *nbf_other_separators ? *nbf_other_separators : '/';
    char here[4096];
    assert_non_null(getcwd(here, sizeof here));
    assert_int_equal(mkdir("model", 0700), 0);
    write_tensors("model/m.safetensors", "a U8 1");
    write_text("model/vocab.txt", "a");
    write_text("config.json", "damaged, and not the model's");
    const char *folder = text_of("%s%cmodel%c", here, separator, separator);
    for (int by_file = 0; by_file < 2; by_file++) {
        nbf_model *model = open_model(text_of("%s%s", folder, by_file ? "m.safetensors" : ""));
        assert_string_equal(entry_named(model, "a").file, text_of("%sm.safetensors", folder));
        assert_string_equal(nbf_model_attachment_name(model, 0), "vocab.txt");
        nbf_model_destroy(model);
    }
}

static void an_index_cannot_lead_out_of_its_folder(UNUSED_STATE) {
    const char *const names[] = {"/m", "../m", "a/../../m", "..\\\\m", "\\\\m", "C:m"};
    for (size_t i = 0; i < (*nbf_other_separators ? NBF_COUNT(names) : 3); i++) {
        write_text("i.json", json_of(text_of("{'weight_map':{'a':'%s'}}", names[i])));
        assert_model_refused("i.json", NBF_INVALID, "not a file in the index's folder");
    }
    write_text("i.json", json_of("{'weight_map':{'a':'v1../m'}}"));
    assert_model_refused("i.json", NBF_IO, "v1../m: No such file");
}

/* The gap is never written, so most file systems do not store it. */
static void a_file_may_pass_4_gigabytes(UNUSED_STATE) {
    const char *header = json_of("{'gap':{'dtype':'U8','shape':[4295000000],"
                                 "'data_offsets':[0,4295000000]},'a':{'dtype':'U8','shape':[4],"
                                 "'data_offsets':[4295000000,4295000004]}}");
    const size_t length = strlen(header);
    nbf_replacement file;
    OK(nbf_replacement_open(&file, "m", &error));
    OK(nbf_replacement_write(&file, &length, sizeof length, 0, &error));
    OK(nbf_replacement_write(&file, header, length, sizeof length, &error));
    OK(nbf_replacement_write(&file, "last", 4, sizeof length + length + 4295000000, &error));
    OK(nbf_replacement_commit(&file, &error));
    nbf_replacement_close(&file);
    nbf_model *model = open_model("m");
    assert_memory_equal(entry_named(model, "a").array, "last", 4);
    nbf_model_evict(model);
    assert_memory_equal(entry_named(model, "a").array, "last", 4);
    nbf_model_destroy(model);
}

/* Windows refuses the replacement. Either way, each reader sees one whole file. */
static void replacing_a_file_in_use_harms_no_reader(UNUSED_STATE) {
    write_tensors("m", "a U8 1 7");
    nbf_model *old = open_model("m");
    nbf_writer *writer = NULL;
    OK(nbf_writer_create("m", &writer, &error));
    add_tensor(writer, text_of("a U8 2"));
    assert_holds("m", 1);
    const nbf_status status = nbf_writer_commit(writer, &error);
    if (status != NBF_OK) {
        CHECK(*nbf_other_separators, "%s", error.message);
        REFUSED(status, NBF_IO, "m: Permission denied, or a program has it open");
    }
    assert_holds("m", status == NBF_OK ? 2 : 1);
    nbf_writer_destroy(writer);
    assert_memory_equal(entry_named(old, "a").array, "\7", 1);
    nbf_model_destroy(old);
    assert_int_equal(count_files(""), 1);
}

static void only_a_regular_file_is_replaced(UNUSED_STATE) {
    nbf_writer *writer = NULL;
    const char *device = *nbf_other_separators ? "NUL" : "/dev/null";
    REFUSED(nbf_writer_create("absent/m", &writer, &error), NBF_IO, "absent/m: No such file");
    REFUSED(nbf_writer_create(".", &writer, &error), NBF_IO, "not a regular file");
    REFUSED(nbf_writer_create(device, &writer, &error), NBF_IO, "not a regular file");
    assert_model_refused(device, NBF_IO, "not a regular file");
    write_text("m", "old");
    OK(nbf_writer_create("m", &writer, &error));
    add_tensor(writer, text_of("a U8 2"));
    nbf_writer_destroy(writer);
    assert_string_equal((char *)read_file("m").data, "old");
    assert_int_equal(count_files(""), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {FILE_TEST(paths_are_utf8_and_may_be_long),
                                       FILE_TEST(neighbours_are_found_beside_the_file),
                                       FILE_TEST(an_index_cannot_lead_out_of_its_folder),
                                       FILE_TEST(a_file_may_pass_4_gigabytes),
                                       FILE_TEST(replacing_a_file_in_use_harms_no_reader),
                                       FILE_TEST(only_a_regular_file_is_replaced)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
