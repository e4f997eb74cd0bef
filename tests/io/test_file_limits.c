/* Files at and past the limits. */
#include "io/containers/json.h"
#include "tests/support/checkpoints.h"

static void *no_memory(size_t bytes) {
    (void)bytes;
    return NULL;
}

/* Jansson gets no memory, so a refusal for the count shows that nothing was parsed. */
static void assert_count_gives(int tensors, nbf_status status, const char *words) {
    char *header = scratch(16 * (size_t)tensors + 64), *end = header;
    end += sprintf(end, "{'__metadata__':{'a':'b'}");
    for (int i = 0; i < tensors; i++) end += sprintf(end, ",'%d':0", i);
    *end = '}';
    json_t *parsed = NULL;
    json_set_alloc_funcs(no_memory, free);
    const nbf_status actual = nbf_json_parse(json_of(header), strlen(header), &parsed, &error);
    json_set_alloc_funcs(malloc, free);
    REFUSED(actual, status, words);
}

static void too_many_tensors_are_refused_before_parsing(UNUSED_STATE) {
    assert_count_gives(1 << 20, NBF_NO_MEMORY, "");
    assert_count_gives((1 << 20) + 1, NBF_UNSUPPORTED, "more than the limit of 1048576 tensors");
}

static void the_writer_keeps_to_the_limit_of_the_reader(UNUSED_STATE) {
    enum { NAME = 1 << 20, NAMES = 100 };
    char *name = memset(scratch(NAME + 1), 'a', NAME);
    const nbf_raw raw = {.size = sizeof raw, .name = name, .format = "U8", .rank = 1};
    nbf_writer *writer = NULL;
    write_text("m", "old");
    OK(nbf_writer_create("m", &writer, &error));
    for (int i = 0; i < NAMES; i++) {
        name[i] = 'b';
        OK(nbf_writer_add_raw(writer, &raw, &error));
    }
    REFUSED(nbf_writer_commit(writer, &error), NBF_UNSUPPORTED,
            "m: its header could not be read again");
    nbf_writer_destroy(writer);
    assert_string_equal((char *)read_file("m").data, "old");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(too_many_tensors_are_refused_before_parsing),
                                       FILE_TEST(the_writer_keeps_to_the_limit_of_the_reader)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
