/* Packing GGUF's blocks directly, whole and in pieces, against importing them first. */
#include "tests/support/products.h"

enum { Q4_K = 12, IQ2_XS = 17, TQ1_0 = 34 };

/* In memory that starts as noise. The pieces come in any order, and cut blocks and panels. */
static void check_pieces(int type, const nbf_weights *whole, const uint8_t *blocks, size_t bytes) {
    enum { PIECES = 6 };
    size_t size = 0, cuts[PIECES + 1] = {[PIECES] = bytes};
    int32_t order[PIECES];
    nbf_weights *w = NULL;
    OK(nbf_weights_packed_size_gguf(type, whole->n, whole->k, &size, &error));
    assert_int_equal(size, whole->plane_start[NBF_PARTS]);
    void *packed = guarded(random_stream(NBF_U8, (int64_t)size, 0), size);
    OK(nbf_weights_create_gguf(type, whole->n, whole->k, packed, size, &w, &error));
    for (int i = 1; i < PIECES; i++)
        cuts[i] = cuts[i - 1] + (size_t)random_below((int64_t)bytes / (PIECES - 1) + 1);
    shuffle(order, PIECES);
    for (const int32_t *i = order; i < order + PIECES; i++) {
        const size_t length = cuts[*i + 1] - cuts[*i];
        void *back = guarded(scratch(length), length);
        OK(nbf_weights_write_gguf(w, cuts[*i], guarded(blocks + cuts[*i], length), length, &error));
        OK(nbf_weights_read_gguf(w, cuts[*i], back, length, &error));
        assert_memory_equal(back, blocks + cuts[*i], length);
    }
    assert_memory_equal(packed, whole->packed, size);
    OK(nbf_weights_write_gguf(w, 0, scratch(bytes), bytes, &error));
    OK(nbf_weights_write_gguf(w, 0, blocks, bytes, &error));
    assert_memory_equal(packed, whole->packed, size);
    nbf_weights_destroy(w);
}

static void check_type(int type, int64_t n, int64_t k) {
    const int64_t shape[] = {n, k};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_weights *direct = NULL;
    size_t bytes = 0;
    in_case("%s [%" PRId64 ", %" PRId64 "]", nbf_gguf_type_name(type), n, k);
    OK(nbf_gguf_size(type, 2, shape, &bytes, &error));
    const void *blocks = guarded(random_stream(NBF_U8, (int64_t)bytes, 0), bytes);
    OK(nbf_import_gguf(type, 2, shape, blocks, bytes, &t, &error));
    OK(nbf_weights_pack_gguf(type, n, k, blocks, bytes, &direct, &error));
    nbf_weights *expected = pack(&t, NBF_NK);
    assert_int_equal(direct->plane_start[NBF_PARTS], expected->plane_start[NBF_PARTS]);
    assert_memory_equal(direct->packed, expected->packed, (size_t)direct->plane_start[NBF_PARTS]);
    assert_int_equal(direct->class, expected->class);
    uint8_t *back = scratch(bytes);
    OK(nbf_weights_read_gguf(direct, 0, back, bytes, &error));
    if (type != TQ1_0) assert_memory_equal(back, blocks, bytes);
    check_pieces(type, expected, back, bytes);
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
        if (nbf_describe_gguf(type, 1, (int64_t[]){256}, &t, NULL) != NBF_OK) continue;
        while (nbf_gguf_size(type, 1, &block, &bytes, NULL) != NBF_OK) block *= 2;
        check_type(type, 1, block);
        check_type(type, 16, 3 * block);
        check_type(type, 35, 2304 + block);
        types++;
    }
    assert_int_equal(types, 22);
}

static void bad_arguments_are_named(UNUSED_STATE) {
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

static void bad_pieces_change_nothing(UNUSED_STATE) {
    size_t size = 0;
    uint8_t *blocks = scratch(288);
    nbf_weights *w = NULL, *view = NULL;
    REFUSED(nbf_weights_packed_size_gguf(IQ2_XS, 1, 256, &size, &error), NBF_UNSUPPORTED, "IQ2_XS");
    OK(nbf_weights_packed_size_gguf(Q4_K, 2, 256, &size, &error));
    uint8_t *packed = scratch(size);
    REFUSED(nbf_weights_create_gguf(Q4_K, 2, 256, packed, size - 1, &w, &error), NBF_INVALID,
            "packing needs");
    REFUSED(nbf_weights_create_gguf(Q4_K, 2, 256, NULL, size, &w, &error), NBF_INVALID,
            "packed is NULL");
    assert_memory_equal(packed, scratch(size), size);

    OK(nbf_weights_create_gguf(Q4_K, 2, 256, packed, size, &w, &error));
    OK(nbf_weights_view(w, 1, 1, &view, &error));
    const void *before = guarded(packed, size);
    memset(blocks, 0x55, 288);
    REFUSED(nbf_weights_write_gguf(w, 1, blocks, 288, &error), NBF_INVALID, "among the 288");
    REFUSED(nbf_weights_write_gguf(w, SIZE_MAX, blocks, 2, &error), NBF_INVALID, "among the 288");
    REFUSED(nbf_weights_write_gguf(w, 0, NULL, 2, &error), NBF_INVALID, "NULL");
    REFUSED(nbf_weights_write_gguf(view, 0, blocks, 144, &error), NBF_INVALID, "not from");
    REFUSED(nbf_weights_read_gguf(w, 288, blocks, 1, &error), NBF_INVALID, "among the 288");
    assert_memory_equal(packed, before, size);
    assert_int_equal(blocks[0], 0x55);
    nbf_weights_destroy(view);
    nbf_weights_destroy(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_type_gives_the_same_bytes),
                                       TEST(bad_arguments_are_named),
                                       TEST(bad_pieces_change_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
