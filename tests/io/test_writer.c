/* What the writer refuses. */
#include "tests/support/checkpoints.h"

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
    const struct CMUnitTest tests[] = {FILE_TEST(bad_requests_leave_the_writer_usable)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
