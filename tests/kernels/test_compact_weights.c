/* Packing compact weights, and version 2 of the header. */
#include "kernels/weights/header.h"
#include "tests/support/compact.h"
#include "tests/support/products.h"

/* Places in a version 2 header, and in each record of its directory. */
enum {
    VERSION = 8,
    LAYOUT = 12,
    OFFSET_KIND = 13,
    PLANE_COUNT = 20,
    CHECKSUM = 60,
    DIRECTORY = 64
};
enum { RECORD = 40, RECORD_KIND = 0, RECORD_TYPE = 1 };

/* Checks the bytes that a tensor is packed into, in both orientations, and what they give back. */
static bool check_round_trip(const nbf_tensor *plain) {
    in_case("%s", description_of(plain));
    const nbf_tensor t = guarded_tensor(plain), mirror = mirrored(plain),
                     turned = guarded_tensor(&mirror);
    nbf_weights *all[] = {pack(&t, NBF_NK), pack(&turned, NBF_KN), pack(&turned, NBF_KN),
                          borrow(&turned, NBF_KN)};
    const bool interleaved = all[0]->interleaved;
    /* pack() starts from random bytes, so this also shows that all padding is written. */
    assert_memory_equal(all[interleaved ? 0 : 2]->packed, all[1]->packed, info_of(all[1]).bytes);
    assert_reads_back(all[0], &t);
    assert_reads_back(all[interleaved ? 3 : 1], &t);
    for (size_t i = 0; i < NBF_COUNT(all); i++) nbf_weights_destroy(all[i]);
    return interleaved;
}

static void check_member(const weight_family *f, int member) {
    const bool large = member % 11 == 0;
    nbf_tensor t =
        f->make(member, large ? 128 + 16 * random_below(2) + member % 2 : 1 + random_below(34),
                member % 4 ? 1 + random_below(large ? 600 : 300) : 256);
    if (member % 5 == 0) add_order(&t, member % 2);
    assert_true(check_round_trip(&t));
}

static void interleaved_members_come_back(UNUSED_STATE) { for_each_member(check_member, 1); }

static int64_t block_of_sixteens(int64_t length) { return random_below(length / 16 + 1) * 16; }

static void any_compact_tensor_comes_back(UNUSED_STATE) {
    int interleaved = 0;
    for (int round = 0; round < 400; round++) {
        nbf_tensor t = {.rank = 2, .shape = {1 + random_below(40), 1 + random_below(70)}};
        fill_compact(&t, round % 2 ? any_block : block_of_sixteens);
        if (round % 5 == 0) add_order(&t, (int)random_below(2));
        interleaved += check_round_trip(&t);
        release_scratch();
    }
    CHECK(interleaved > 100 && interleaved < 300, "%d were interleaved", interleaved);
}

static void a_midpoint_offset_makes_only_wide_codes_signed(UNUSED_STATE) {
    for (int bits = 1; bits <= 8; bits++) {
        const float midpoint = (float)(1 << (bits - 1));
        nbf_tensor t = random_weight(unsigned_types[bits - 1], 19, 70, 32);
        t.offset_kind = NBF_OFFSET_SUBTRACTED;
        t.offset = (nbf_grid){.type = NBF_F32, .data = &midpoint, .bytes = sizeof midpoint};
        check_round_trip(&t);
        nbf_weights *w = pack(&t, NBF_NK);
        const bool wide = bits == 4 || bits == 8;
        assert_int_equal(info_of(w).type, (wide ? signed_types : unsigned_types)[bits - 1]);
        assert_int_equal(info_of(w).offset_kind, wide ? NBF_OFFSET_NONE : NBF_OFFSET_SUBTRACTED);
        nbf_weights_destroy(w);
    }
}

static void a_table_that_is_not_finite_lies_as_it_is(UNUSED_STATE) {
    nbf_tensor t = {.type = NBF_U2, .rank = 2, .shape = {3, 20}, .table.type = NBF_F16};
    fill_tensor(&t);
    assert_true(check_round_trip(&t));
    set_element(NBF_F16, (void *)t.table.data, 0, INFINITY);
    assert_false(check_round_trip(&t));
}

static void compact_weights_keep_their_size(UNUSED_STATE) {
    for (int member = 0; member < NBF_NO_SUPER_TYPE + 8; member++) {
        const bool super = member < NBF_NO_SUPER_TYPE;
        const nbf_tensor t =
            super ? super_weight(member, 32, 512)
                  : random_weight(signed_types[member - NBF_NO_SUPER_TYPE], 32, 512, 32);
        nbf_weights *w = pack(&t, NBF_NK);
        const nbf_weights_info info = info_of(w);
        assert_int_equal(info.bytes, (size_t)w->plane_start[0] + t.bytes + t.scale.bytes +
                                         t.offset.bytes + t.super_scale.bytes +
                                         t.super_offset.bytes + (t.table.type ? 64 : 0));
        assert_int_equal(w->packed[VERSION], t.type == NBF_I4 || t.type == NBF_I8 ? 1 : 2);
        assert_int_equal(info.type, t.type);
        assert_int_equal(info.has_table, super && member >= NBF_IQ1_S);
        assert_int_equal(info.super_block_k, super ? 256 : 0);
        nbf_weights_destroy(w);
    }
}

typedef struct sample {
    uint8_t *packed; /* ends at a guard page */
    size_t bytes, header_bytes;
} sample;

enum { SAMPLES = 3 };

/* Two levels; every plane; and vectors, which lie as they are. */
static sample sample_of(int which) {
    nbf_tensor t = super_weight(NBF_Q2_K, 3, 256);
    if (which == 1) t.table = (nbf_grid){.type = NBF_F16, .block = {2, 64}};
    if (which == 1) add_order(&t, 1);
    if (which == 2)
        t = (nbf_tensor){
            .type = NBF_U3, .rank = 2, .shape = {4, 6}, .table.type = NBF_I8, .vector_length = 2};
    fill_tensor(&t);
    nbf_weights *w = pack(&t, NBF_NK);
    const size_t bytes = info_of(w).bytes;
    const sample s = {guarded(w->packed, bytes), bytes, (size_t)w->plane_start[0]};
    nbf_weights_destroy(w);
    return s;
}

static void flip(sample s, size_t bit) { s.packed[bit / 8] ^= (uint8_t)(1 << bit % 8); }

static void any_flipped_bit_is_damage(UNUSED_STATE) {
    for (int which = 0; which < SAMPLES; which++) {
        const sample s = sample_of(which);
        nbf_weights *w = NULL;
        for (size_t bit = 0; bit < 8 * s.header_bytes; bit++) {
            in_case("sample %d, bit %zu", which, bit);
            flip(s, bit);
            const bool later = bit / 32 == VERSION / 4 && bit != 8 * VERSION + 1;
            REFUSED(nbf_weights_open(s.packed, s.bytes, &w, &error),
                    later ? NBF_UNSUPPORTED : NBF_INVALID, later ? "version" : "packed");
            flip(s, bit);
        }
        for (size_t bytes = 0; bytes < s.bytes; bytes += 1 + bytes / 16)
            REFUSED(nbf_weights_open(guarded(s.packed, bytes), bytes, &w, &error), NBF_INVALID,
                    bytes < 128 ? "too few" : "cut short");
        release_scratch();
    }
}

static nbf_status open_with(sample s, size_t at, uint8_t value) {
    uint8_t *changed = guarded(s.packed, s.bytes);
    changed[at] = value;
    nbf_seal_header(changed, s.header_bytes);
    nbf_weights *w = NULL;
    const nbf_status status = nbf_weights_open(changed, s.bytes, &w, &error);
    nbf_weights_destroy(w);
    return status;
}

static void a_later_release_is_told_from_damage(UNUSED_STATE) {
    const sample s = sample_of(0);
    const size_t scales = DIRECTORY + RECORD;
    OK(open_with(s, CHECKSUM, 0));
    REFUSED(open_with(s, LAYOUT, 5), NBF_UNSUPPORTED, "layout 5");
    REFUSED(open_with(s, OFFSET_KIND, 3), NBF_UNSUPPORTED, "offset kind 3");
    REFUSED(open_with(s, DIRECTORY + RECORD_TYPE, 26), NBF_UNSUPPORTED, "element type 26");
    REFUSED(open_with(s, scales + RECORD_TYPE, 200), NBF_UNSUPPORTED, "element type 200");
    REFUSED(open_with(s, scales + RECORD_KIND, 8), NBF_UNSUPPORTED, "plane of kind 8");
    REFUSED(open_with(s, LAYOUT, 0), NBF_INVALID, "layout 0");
    REFUSED(open_with(s, scales + RECORD_KIND, 0), NBF_INVALID, "need a scale");
    REFUSED(open_with(s, scales + RECORD_TYPE, NBF_U3), NBF_INVALID, "cannot be interleaved");
    REFUSED(open_with(s, PLANE_COUNT, 6), NBF_INVALID, "fields disagree");
    REFUSED(open_with(s, CHECKSUM - 1, 1), NBF_INVALID, "reserved");
}

static void what_a_sealed_header_claims_stays_in_bounds(UNUSED_STATE) {
    int accepted = 0;
    for (int which = 0; which < SAMPLES; which++) {
        const sample s = sample_of(which);
        for (size_t bit = 0; bit < 8 * s.header_bytes; bit++) {
            if (bit / 32 == CHECKSUM / 4) continue;
            in_case("sample %d, bit %zu", which, bit);
            flip(s, bit);
            nbf_seal_header(s.packed, s.header_bytes);
            nbf_weights *w = NULL;
            if (nbf_weights_open(s.packed, s.bytes, &w, NULL) == NBF_OK) {
                nbf_tensor t = NBF_INIT(nbf_tensor);
                OK(nbf_weights_unpack(w, NBF_NK, &t, &error));
                t = into_scratch(&t);
                assert_reads_back(w, &t);
                multiply(NULL, w, args_for(scratch(4 * (size_t)w->k), 1, NBF_PRECISION_INT8));
                accepted++;
            }
            nbf_weights_destroy(w);
            flip(s, bit);
        }
    }
    assert_true(accepted > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(interleaved_members_come_back),
                                       TEST(any_compact_tensor_comes_back),
                                       TEST(a_midpoint_offset_makes_only_wide_codes_signed),
                                       TEST(a_table_that_is_not_finite_lies_as_it_is),
                                       TEST(compact_weights_keep_their_size),
                                       TEST(any_flipped_bit_is_damage),
                                       TEST(a_later_release_is_told_from_damage),
                                       TEST(what_a_sealed_header_claims_stays_in_bounds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
