/* compressed-tensors' pack-quantized format: rows of words, and zero points packed down N. */
#include "layout/formats/schemes.h"

static nbf_status lay_out(nbf_source *s, nbf_error *error) {
    (void)error;
    const nbf_foreign *f = &s->f;
    s->codes = (nbf_packing){.run_bytes = nbf_word_bytes(f->k, f->bits)};
    s->zeros = (nbf_packing){
        .down_columns = true, .run_bytes = nbf_word_bytes(f->n, f->bits), .interleaved = true};
    if (f->offsets.data)
        s->offsets = f->offsets.type == NBF_I8 ? NBF_ZEROS_SIGNED_BYTES : NBF_ZEROS_PACKED;
    s->one_scale = s->groups == 1 && f->scales.bytes == nbf_stream_bytes(f->scales.type, 1);
    return NBF_OK;
}

const nbf_scheme_traits nbf_compressed_tensors_scheme = {
    "compressed-tensors", {[2] = true, [4] = true, [8] = true}, lay_out};
