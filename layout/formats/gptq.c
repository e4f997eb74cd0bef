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

/* Adds a one to every field of the zero points, with carries that run to the end of each word. */
static nbf_status repay_ones(nbf_source *s, nbf_tensor *t, nbf_error *error) {
    const uint8_t *stored = s->f.offsets.data;
    const unsigned ones = 0xffu / ((1u << s->f.bits) - 1);
    void *zeros = NULL;
    NBF_TRY(nbf_tensor_allocate(t, s->f.offsets.bytes, &zeros, error));
    unsigned sum = 0;
    for (size_t i = 0; i < s->f.offsets.bytes; i++) {
        const bool starts_word = i % (size_t)(s->f.word_bits / 8) == 0;
        sum = stored[i] + ones + (starts_word ? 0 : sum >> 8);
        ((uint8_t *)zeros)[i] = (uint8_t)sum;
    }
    s->f.offsets.data = zeros;
    s->offsets = NBF_ZEROS_PACKED;
    return NBF_OK;
}

/* Fields of 3 bits cross words, so GPTQModel has no whole word to subtract from. */
static nbf_status read_gptq(const nbf_source *source, nbf_tensor *t, nbf_error *error) {
    nbf_source s = *source;
    if (s.f.word_bits != 32) NBF_TRY(gather_words(&s, t, error));
    if (s.f.scheme == NBF_SCHEME_GPTQ_BORROWING && s.f.bits != 3) NBF_TRY(repay_ones(&s, t, error));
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
