/* Packing GGUF's blocks directly, against importing them first. */
#include "tests/support/products.h"

static void check_type(int type, int64_t n, int64_t k) {
    const int64_t shape[] = {n, k};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_weights *direct = NULL;
    size_t bytes = 0;
    in_case("%s [%" PRId64 ", %" PRId64 "]", nbf_gguf_type_name(type), n, k);
    OK(nbf_gguf_size(type, 2, shape, &bytes, &error));
    const void *blocks = guarded(random_stream(NBF_U8, (int64_t)bytes, 0), bytes);
    OK(nbf_import_gguf_compact(type, 2, shape, blocks, bytes, &t, &error));
    OK(nbf_weights_pack_gguf(type, n, k, blocks, bytes, &direct, &error));
    nbf_weights *expected = pack(&t, NBF_NK);
    assert_int_equal(direct->plane_start[NBF_PARTS], expected->plane_start[NBF_PARTS]);
    assert_memory_equal(direct->packed, expected->packed, (size_t)direct->plane_start[NBF_PARTS]);
    assert_int_equal(direct->class, expected->class);
    nbf_weights_destroy(direct);
    nbf_weights_destroy(expected);
    nbf_tensor_release(&t);
    release_scratch();
}

static void every_type_gives_the_same_bytes(UNUSED_STATE) {
    int types = 0;
    for (int type = 0; type < 64; type++) {
        nbf_tensor t = NBF_INIT(nbf_tensor);
        size_t bytes = 0;
        int64_t block = 1;
        if (nbf_describe_gguf_compact(type, 1, (int64_t[]){256}, &t, NULL) != NBF_OK) continue;
        while (nbf_gguf_size(type, 1, &block, &bytes, NULL) != NBF_OK) block *= 2;
        check_type(type, 1, block);
        check_type(type, 16, 3 * block);
        check_type(type, 35, 2304 + block);
        types++;
    }
    assert_int_equal(types, 22);
}

static void bad_arguments_are_named(UNUSED_STATE) {
    enum { Q4_K = 12, IQ2_XS = 17 };
    const void *blocks = scratch(288);
    nbf_weights *w = NULL;
    REFUSED(nbf_weights_pack_gguf(IQ2_XS, 1, 256, blocks, 74, &w, &error), NBF_UNSUPPORTED,
            "IQ2_XS");
    REFUSED(nbf_weights_pack_gguf(Q4_K, 2, 128, blocks, 144, &w, &error), NBF_INVALID,
            "rows of 128");
    REFUSED(nbf_weights_pack_gguf(Q4_K, 0, 256, blocks, 0, &w, &error), NBF_INVALID, "length 0");
    REFUSED(nbf_weights_pack_gguf(Q4_K, 2, 256, blocks, 287, &w, &error), NBF_INVALID, "288 bytes");
    REFUSED(nbf_weights_pack_gguf(Q4_K, 2, 256, NULL, 288, &w, &error), NBF_INVALID,
            "data is NULL");
    assert_null(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_type_gives_the_same_bytes),
                                       TEST(bad_arguments_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
