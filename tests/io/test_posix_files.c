/* Modes, links, limits and signals, as POSIX has them. */
#include "tests/support/checkpoints.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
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

static void dangling_files_are_not_absent_ones(UNUSED_STATE) {
    write_checkpoint(NULL, "a F16 4");
    assert_int_equal(symlink("gone", "tokenizer.json"), 0);
    nbf_model *model = open_model("m");
    assert_non_null(strstr(nbf_model_warning(model, 0), "tokenizer.json: No such file"));
    assert_null(nbf_model_warning(model, 1));
    nbf_model_destroy(model);
    assert_int_equal(symlink("gone", "config.json"), 0);
    assert_model_refused("m", NBF_IO,
                         "config.json: No such file or directory: the link leads nowhere");
}

static void a_full_disk_or_a_kill_leaves_the_old_file(UNUSED_STATE) {
    const nbf_model_entry e = {.size = sizeof e,
                               .name = "a",
                               .format = "U8",
                               .rank = 1,
                               .shape = {4096},
                               .array = scratch(4096),
                               .bytes = 4096};
    struct rlimit usual;
    nbf_writer *writer = NULL;
    write_text("m", "old");
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    for (rlim_t limit = 4000; limit <= 4100;
         limit += 100) { /* while adding, then while committing */
        OK(nbf_writer_create("m", &writer, &error));
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, usual.rlim_max});
        nbf_status status = nbf_writer_add_array(writer, &e, &error);
        if (status == NBF_OK) status = nbf_writer_commit(writer, &error);
        setrlimit(RLIMIT_FSIZE, &usual);
        REFUSED(status, NBF_IO, "m: File too large");
        REFUSED(nbf_writer_commit(writer, &error), NBF_INVALID, "failed");
        nbf_writer_destroy(writer);
        assert_int_equal(count_files(""), 1);
    }
    const pid_t child = fork();
    if (child == 0) {
        if (nbf_writer_create("m", &writer, NULL) == NBF_OK) nbf_writer_add_array(writer, &e, NULL);
        raise(SIGKILL);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(count_files(""), 2);
    assert_string_equal((char *)read_file("m").data, "old");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(a_replaced_file_keeps_its_mode), FILE_TEST(links_are_followed),
        FILE_TEST(a_closed_stream_stays_closed), FILE_TEST(dangling_files_are_not_absent_ones),
        FILE_TEST(a_full_disk_or_a_kill_leaves_the_old_file)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
