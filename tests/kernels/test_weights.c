/* Packing, opening and reading back. */
#include "tests/support/products.h"

/* pack() starts from random bytes, so this also shows that all padding is written. */
static void both_orientations_give_the_same_bytes(UNUSED_STATE) {
    const int64_t along_n[] = {1, 1, 0, 4, 24}, along_k[] = {0, 16, 32, 96, 128, 5};
    for (int round = 0; round < 150; round++) {
        in_case("round %d", round);
        nbf_tensor t = random_weight((nbf_type)(1 + round % 7), 1 + random_below(300),
                                     round % 4 ? 1 + random_below(600) : 256, 0);
        if (t.scale.data) {
            t.scale =
                (nbf_grid){.type = PICK(float_types), .block = {PICK(along_n), PICK(along_k)}};
            t.offset_kind = (nbf_offset_kind)(round % 3);
            if (round % 3)
                t.offset = (nbf_grid){.type = (nbf_type)(1 + random_below(7)),
                                      .block = {PICK(along_n), PICK(along_k)}};
            fill_tensor(&t);
        }
        if (round % 5 == 0) add_order(&t, round % 2);
        nbf_tensor turned = mirrored(&t);
        t.data = guarded(t.data, t.bytes);
        turned.data = guarded(turned.data, t.bytes);
        nbf_weights *a = pack(&t, NBF_NK), *b = pack(&turned, NBF_KN),
                    *again = pack(&turned, NBF_KN);
        assert_memory_equal(info_of(a->interleaved ? a : again).packed, info_of(b).packed,
                            info_of(b).bytes);
        assert_int_equal(b->packed[8], 1); /* the version */
        assert_reads_back(a, &t);
        assert_reads_back(b, &t);
        nbf_weights_destroy(a);
        nbf_weights_destroy(b);
        nbf_weights_destroy(again);
        release_scratch();
    }
}

static void common_formats_do_not_grow(UNUSED_STATE) {
    const float eight = 8;
    nbf_tensor t = random_weight(NBF_U4, 64, 256, 32);
    t.offset_kind = NBF_OFFSET_SUBTRACTED;
    t.offset = (nbf_grid){.type = NBF_F32, .data = &eight};
    nbf_weights *w = NULL;
    OK(nbf_weights_pack(&t, NULL, &w, &error));
    const nbf_weights_info info = info_of(w);
    assert_int_equal(info.bytes, 128 + 64 * 256 * 9 / 16); /* 4.5 bits each */
    assert_true(info.interleaved && info.n == 64 && info.k == 256 && info.block_k == 32);
    assert_true(info.type == NBF_I4 && info.offset_kind == NBF_OFFSET_NONE);
    assert_reads_back(w, &t);
    nbf_weights_destroy(w);

    size_t bytes = 0;
    add_offsets(&t, NBF_OFFSET_SUBTRACTED, NBF_U4);
    OK(nbf_weights_packed_size(&t, NULL, &bytes, &error));
    assert_int_equal(bytes, 128 + t.bytes + t.scale.bytes + t.offset.bytes);
}

static void bad_requests_are_named(UNUSED_STATE) {
    nbf_tensor t = random_weight(NBF_I8, 4, 32, 32);
    nbf_weights *w = pack(&t, NBF_NK), *out = w;
    uint8_t buffer[700] = {0};
    size_t bytes = 0;
    REFUSED(nbf_weights_pack_into(&t, NULL, buffer, 700, &error), NBF_INVALID,
            "700 bytes, but packing needs 704");
    REFUSED(nbf_weights_read_rows(w, 3, 2, NBF_F32, buffer, 700, &error), NBF_INVALID,
            "2 rows from row 3");
    REFUSED(nbf_weights_read_rows(w, 0, 2, NBF_F16, buffer, 127, &error), NBF_INVALID, "127 bytes");
    assert_memory_equal(buffer, scratch(700), 700);
    t = (nbf_tensor){.size = sizeof t,
                     .type = NBF_F32,
                     .rank = 2,
                     .shape = {1, (int64_t)1 << 55},
                     .data = buffer};
    REFUSED(nbf_weights_packed_size(&t, NULL, &bytes, &error), NBF_INVALID, "overflows");
    t.rank = 1;
    REFUSED(nbf_weights_pack(&t, NULL, &out, &error), NBF_INVALID, "rank 2, not shape [1]");
    assert_true(!out && !bytes);
    nbf_weights_destroy(w);
}

static void damaged_bytes_are_refused(UNUSED_STATE) {
    nbf_tensor t = random_weight(NBF_I4, 16, 64, 32);
    add_order(&t, 1);
    nbf_weights *good = pack(&t, NBF_NK), *w = NULL;
    const size_t bytes = info_of(good).bytes;
    uint8_t *packed = guarded(good->packed, bytes);
    REFUSED(nbf_weights_open(packed, 100, &w, &error), NBF_INVALID, "100 bytes are too few");
    REFUSED(nbf_weights_open(packed, bytes - 1, &w, &error), NBF_INVALID, "cut short");
    packed[8] = 3;
    REFUSED(nbf_weights_open(packed, bytes, &w, &error), NBF_UNSUPPORTED, "version 3");
    packed[8] = 1;
    packed[bytes - 1] = 1;
    REFUSED(nbf_weights_open(packed, bytes, &w, &error), NBF_INVALID, "order[63]");
    packed[bytes - 1] = 0;
    /* A header with any bit flipped is refused, or describes weights that stay in bounds. */
    int refused = 0;
    for (int bit = 0; bit < 128 * 8; bit++) {
        packed[bit / 8] ^= (uint8_t)(1 << bit % 8);
        if (nbf_weights_open(packed, bytes, &w, NULL) == NBF_OK)
            multiply(NULL, w, args_for(scratch(4 * (size_t)w->k), 1, NBF_PRECISION_INT8));
        refused += !w;
        nbf_weights_destroy(w);
        packed[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    assert_true(refused > 1000);
    nbf_weights_destroy(good);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(both_orientations_give_the_same_bytes), TEST(common_formats_do_not_grow),
        TEST(bad_requests_are_named), TEST(damaged_bytes_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
