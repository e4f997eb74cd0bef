/* compressed-tensors' pack-quantized format: rows of words, and zero points packed down N. */
#include "layout/formats/schemes.h"

static nbf_packing words_for(const nbf_foreign *f, int64_t fields) {
    if (f->scheme == NBF_SCHEME_COMPRESSED_TENSORS || 32 % f->bits == 0)
        return (nbf_packing){.run_bytes = nbf_word_bytes(fields, f->bits)};
    return (nbf_packing){.run_bytes = 4 * nbf_ceil_div(fields, 32 / f->bits),
                         .words = NBF_WORD_WHOLE_FIELDS};
}

static nbf_status check(nbf_source *s, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    s->codes = words_for(f, f->k);
    s->zeros = words_for(f, f->n);
    s->zeros.down_columns = s->zeros.interleaved = true;
    if (f->offsets.data)
        s->offsets = f->offsets.type == NBF_I8 ? NBF_ZEROS_SIGNED_BYTES : NBF_ZEROS_PACKED;
    s->one_scale = s->groups == 1 && f->scales.bytes == nbf_stream_bytes(f->scales.type, 1);
    s->one_zero = s->one_scale && s->offsets == NBF_ZEROS_SIGNED_BYTES && f->offsets.bytes == 1;
    return nbf_check_grouped(s, error);
}

const nbf_scheme_traits nbf_compressed_tensors_scheme = {.name = "compressed-tensors",
                                                         .widths = NBF_WIDTHS_UP_TO(8),
                                                         .check = check,
                                                         .read = nbf_read_grouped};
const nbf_scheme_traits nbf_compressed_tensors_padded_scheme = {.name = "padded compressed-tensors",
                                                                .widths = NBF_WIDTHS_UP_TO(8),
                                                                .check = check,
                                                                .read = nbf_read_grouped};
