/* GPTQ and AWQ. Both store a weight as [K, N], and pack its zero points along N. */
#include "layout/formats/schemes.h"
#include "layout/transpose.h"

static int64_t run_bytes(const nbf_foreign *f, int64_t fields) {
    return nbf_round_up(fields * f->bits, f->word_bits) / 8;
}

static nbf_status check_gptq(nbf_source *s, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    s->codes = (nbf_packing){.run_bytes = run_bytes(f, f->k), .interleaved = true};
    s->zeros = (nbf_packing){.down_columns = true, .run_bytes = run_bytes(f, f->n)};
    s->offsets = f->scheme == NBF_SCHEME_GPTQ_V2 ? NBF_ZEROS_PACKED : NBF_ZEROS_PACKED_LESS_ONE;
    s->mirrored_scales = true;
    if (f->model_bits && (f->model_bits < 2 || (f->model_bits > 4 && f->model_bits != 8)))
        return NBF_FAIL(error, NBF_INVALID, "the model's width is %" PRId64 ", not 2, 3, 4 or 8",
                        f->model_bits);
    return nbf_check_grouped(s, error);
}

/* Brings each feature's words together. The reader of runs does that only for 32 bits. */
static nbf_status gather_words(nbf_source *s, nbf_tensor *t, nbf_error *error) {
    const int64_t word_bytes = s->f.word_bits / 8, words = s->codes.run_bytes / word_bytes;
    void *rows = NULL;
    NBF_TRY(nbf_tensor_allocate(t, s->f.codes.bytes, &rows, error));
    nbf_transpose_entries(rows, s->f.codes.data, &(nbf_move){{2, {words, s->f.n}}, {1, 0}}, 8,
                          word_bytes);
    s->f.codes.data = rows;
    s->codes.interleaved = false;
    return NBF_OK;
}

/* What GPTQModel took from a word of a row of zero points. Its words for 3 bits are meant to hold
 * ones, but do not. */
static uint32_t taken_from(int64_t word, int bits) {
    static const uint32_t at_three_bits[] = {0x24924924, 0x92492492, 0x49249249};
    return bits == 3 ? at_three_bits[word % 3] : UINT32_MAX / ((1u << bits) - 1);
}

/* Carries run to the end of each word. */
static void repay_words(uint8_t *row, int64_t bytes, int word_bytes, int bits) {
    unsigned sum = 0;
    for (int64_t i = 0; i < bytes; i++) {
        const int64_t place = i % word_bytes;
        const uint8_t taken = (uint8_t)(taken_from(i / word_bytes, bits) >> place % 4 * 8);
        sum = row[i] + taken + (place ? sum >> 8 : 0);
        row[i] = (uint8_t)sum;
    }
}

static void repay_fields(uint8_t *row, int64_t bytes, int bits) {
    for (int64_t i = 0; i < bytes * 8 / bits; i++)
        nbf_set_bits(row, i, bits, (nbf_get_bits(row, i, bits) + 1) % (1u << bits));
}

/* Gives the zero points back what a borrowing scheme took. */
static nbf_status repay_ones(nbf_source *s, nbf_tensor *t, nbf_error *error) {
    const int bits = s->f.model_bits ? (int)s->f.model_bits : s->f.bits;
    const int64_t bytes = s->zeros.run_bytes;
    void *zeros = NULL;
    NBF_TRY(nbf_tensor_allocate(t, s->f.offsets.bytes, &zeros, error));
    s->f.offsets.data = memcpy(zeros, s->f.offsets.data, s->f.offsets.bytes);
    s->offsets = NBF_ZEROS_PACKED;
    for (int64_t group = 0; group < s->groups; group++) {
        uint8_t *row = (uint8_t *)zeros + group * bytes;
        if (bits == 3 && s->f.scheme == NBF_SCHEME_GPTQ_BORROWING)
            repay_fields(row, bytes, bits);
        else
            repay_words(row, bytes, s->f.word_bits / 8, bits);
    }
    return NBF_OK;
}

static nbf_status read_gptq(const nbf_source *source, nbf_tensor *t, nbf_error *error) {
    nbf_source s = *source;
    if (s.f.word_bits != 32) NBF_TRY(gather_words(&s, t, error));
    if (s.f.scheme == NBF_SCHEME_GPTQ_BORROWING || s.f.scheme == NBF_SCHEME_GPTQ_BORROWING_V6)
        NBF_TRY(repay_ones(&s, t, error));
    return nbf_read_grouped(&s, t, error);
}

static nbf_status check_awq(nbf_source *s, nbf_error *error) {
    s->codes = s->zeros = (nbf_packing){.down_columns = true,
                                        .run_bytes = nbf_word_bytes(s->f.n, s->f.bits),
                                        .words = NBF_WORD_AWQ_ORDER};
    s->offsets = NBF_ZEROS_PACKED;
    s->mirrored_scales = true;
    return nbf_check_grouped(s, error);
}

enum { WHOLE_FIELDS = NBF_WIDTH(2) | NBF_WIDTH(4) | NBF_WIDTH(8) }; /* none crosses a byte */

const nbf_scheme_traits nbf_gptq_scheme = {.name = "GPTQ",
                                           .widths = WHOLE_FIELDS | NBF_WIDTH(3),
                                           .widths_in_any_word = WHOLE_FIELDS,
                                           .check = check_gptq,
                                           .read = read_gptq};
const nbf_scheme_traits nbf_gptq_v2_scheme = {.name = "GPTQ v2",
                                              .widths = WHOLE_FIELDS | NBF_WIDTH(3),
                                              .widths_in_any_word = WHOLE_FIELDS,
                                              .check = check_gptq,
                                              .read = read_gptq};
const nbf_scheme_traits nbf_awq_scheme = {
    .name = "AWQ", .widths = NBF_WIDTH(4), .check = check_awq, .read = nbf_read_grouped};
