/* Packing GGUF's blocks directly, whole and in pieces, against importing them first. */
#include "kernels/weights/format.h"
#include "kernels/weights/header.h"
#include "tests/support/products.h"

enum { Q4_K = 12, Q8_K = 15, IQ2_XS = 17, TQ1_0 = 34 };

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

/* A lattice's blocks follow a header. */
static void check_kept(int type, const nbf_weights *w, const nbf_tensor *t, const uint8_t *blocks,
                       size_t bytes) {
    const nbf_weights_info info = info_of(w);
    nbf_weights *opened = NULL;
    assert_int_equal(info.bytes, 64 + nbf_round_up((int64_t)bytes, 64));
    assert_memory_equal(w->packed + 64, blocks, bytes);
    check_pieces(type, w, blocks, bytes);
    OK(nbf_weights_open(guarded(info.packed, info.bytes), info.bytes, &opened, &error));
    assert_reads_back(opened, t);
    nbf_weights_destroy(opened);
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
    OK(nbf_weights_pack_gguf(type + NBF_GGUF_EXPANDED, n, k, blocks, bytes, &direct, &error));
    nbf_weights *expected = pack(&t, NBF_NK);
    assert_int_equal(direct->plane_start[NBF_PARTS], expected->plane_start[NBF_PARTS]);
    assert_memory_equal(direct->packed, expected->packed, (size_t)direct->plane_start[NBF_PARTS]);
    assert_int_equal(direct->class, expected->class);
    uint8_t *back = scratch(bytes);
    OK(nbf_weights_read_gguf(direct, 0, back, bytes, &error));
    if (type != TQ1_0) assert_memory_equal(back, blocks, bytes);
    check_pieces(type + NBF_GGUF_EXPANDED, expected, back, bytes);
    nbf_weights_destroy(direct);

    OK(nbf_weights_pack_gguf(type, n, k, blocks, bytes, &direct, &error));
    assert_int_equal(direct->in_place, t.table.type == NBF_F32);
    if (direct->in_place) check_kept(type, direct, &t, blocks, bytes);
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
    assert_int_equal(types, 29);
}

static nbf_status open_changed(const nbf_weights *w, size_t at, uint8_t value, size_t missing) {
    const size_t bytes = info_of(w).bytes - missing;
    uint8_t *packed = guarded(w->packed, bytes);
    nbf_weights *opened = NULL;
    packed[at] = value;
    nbf_seal_header(packed, 64);
    return nbf_weights_open(packed, bytes, &opened, &error);
}

static void a_damaged_header_of_blocks_is_named(UNUSED_STATE) {
    const size_t type = offsetof(second_header, ggml_type), shape = offsetof(second_header, shape);
    nbf_weights *w = NULL;
    OK(nbf_weights_pack_gguf(IQ2_XS, 4, 512, scratch(592), 592, &w, &error));
    REFUSED(open_changed(w, type, IQ2_XS, 1), NBF_INVALID, "cut short");
    REFUSED(open_changed(w, type, 99, 0), NBF_UNSUPPORTED, "GGUF type 99, which needs a newer");
    REFUSED(open_changed(w, type, 21, 0), NBF_INVALID, "its fields disagree");
    REFUSED(open_changed(w, shape, 9, 0), NBF_INVALID, "its fields disagree");
    REFUSED(open_changed(w, shape, 0, 0), NBF_INVALID, "length 0");
    REFUSED(open_changed(w, shape + 8, 1, 0), NBF_INVALID, "rows of 513");
    nbf_weights_destroy(w);
}

static void bad_arguments_are_named(UNUSED_STATE) {
    const void *blocks = scratch(288);
    nbf_weights *w = NULL;
    REFUSED(nbf_weights_pack_gguf(Q8_K, 1, 256, blocks, 292, &w, &error), NBF_UNSUPPORTED, "Q8_K");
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
    REFUSED(nbf_weights_packed_size_gguf(Q8_K, 1, 256, &size, &error), NBF_UNSUPPORTED, "Q8_K");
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
    const struct CMUnitTest tests[] = {
        TEST(every_type_gives_the_same_bytes), TEST(a_damaged_header_of_blocks_is_named),
        TEST(bad_arguments_are_named), TEST(bad_pieces_change_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
