/* What the writer refuses, and how its file takes the place of another. */
#include "tests/support/checkpoints.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static struct stat facts_of(const char *path) {
    struct stat facts;
    assert_int_equal(lstat(path, &facts), 0);
    return facts;
}

static void a_replaced_file_keeps_its_mode(UNUSED_STATE) {
    const mode_t modes[] = {0600, 0666, 0440}, usual = umask(022);
    write_tensors("m", "a F16 4");
    assert_int_equal(facts_of("m").st_mode & 0777, 0644);
    for (size_t i = 0; i < NBF_COUNT(modes); i++) {
        assert_int_equal(chmod("m", modes[i]), 0);
        write_tensors("m", "a F16 4");
        assert_int_equal(facts_of("m").st_mode & 0777, modes[i]);
    }
    umask(usual);
}

static void links_are_followed(UNUSED_STATE) {
    assert_int_equal(symlink("second", "first") | symlink("target", "second"), 0);
    for (size_t length = 1; length <= 2; length++) { /* the target is new, and then old */
        write_tensors("./first", text_of("a U8 %zu", length));
        assert_true(S_ISLNK(facts_of("first").st_mode) && S_ISLNK(facts_of("second").st_mode));
        nbf_model *model = open_model("target");
        assert_int_equal(entry_named(model, "a").bytes, length);
        assert_true(nbf_model_has_file(model, "first") && !nbf_model_has_file(model, "."));
        nbf_model_destroy(model);
    }
    nbf_writer *writer = NULL;
    assert_int_equal(symlink("loop", "loop"), 0);
    REFUSED(nbf_writer_create("loop", &writer, &error), NBF_IO, "loop: Too many levels");
}

static void a_closed_stream_stays_closed(UNUSED_STATE) {
    const int input = dup(STDIN_FILENO);
    nbf_writer *writer = NULL;
    close(STDIN_FILENO);
    OK(nbf_writer_create("m", &writer, &error));
    assert_int_equal(fcntl(STDIN_FILENO, F_GETFD), -1);
    nbf_writer_destroy(writer);
    if (input >= 0) assert_int_equal(dup2(input, STDIN_FILENO) | close(input), 0);
}

static void bad_requests_leave_the_writer_usable(UNUSED_STATE) {
    nbf_raw raw = {.size = sizeof raw,
                   .name = "a",
                   .ggml_type = 8,
                   .from_gguf = true,
                   .rank = 1,
                   .shape = {32},
                   .data = scratch(34),
                   .bytes = 33};
    nbf_writer *plain = NULL, *packed = NULL;
    OK(nbf_writer_create("plain", &plain, &error));
    OK(nbf_writer_create_packed("m", &packed, &error));
    REFUSED(nbf_writer_add_raw(plain, &raw, &error), NBF_INVALID, "nbf_writer_create_packed");
    REFUSED(nbf_writer_attach(plain, "a", "", 0, &error), NBF_INVALID, "nbf_writer_create_packed");
    REFUSED(nbf_writer_add_raw(packed, &raw, &error), NBF_INVALID, "does not take 33 bytes");
    raw.bytes = 34;
    OK(nbf_writer_add_raw(packed, &raw, &error));
    raw.name = "nibfold.attachment.a";
    REFUSED(nbf_writer_add_raw(packed, &raw, &error), NBF_INVALID, "reserved");
    OK(nbf_writer_attach(packed, "a", NULL, 0, &error));
    REFUSED(nbf_writer_attach(packed, "a", "", 0, &error), NBF_INVALID, "the name is taken");
    REFUSED(nbf_writer_attach(packed, "\xff", "", 0, &error), NBF_INVALID, "not UTF-8");
    OK(nbf_writer_commit(packed, &error));
    nbf_writer_destroy(plain);
    nbf_writer_destroy(packed);
    nbf_model *model = open_model("m");
    assert_int_equal(tensor_named(model, "a").type, NBF_I8);
    nbf_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(a_replaced_file_keeps_its_mode), FILE_TEST(links_are_followed),
        FILE_TEST(a_closed_stream_stays_closed), FILE_TEST(bad_requests_leave_the_writer_usable)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
