/* GPTQ and AWQ. Both store a weight as [K, N], and pack its zero points along N. */
#include "layout/formats/schemes.h"

static nbf_status check_gptq(nbf_source *s, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    s->codes = (nbf_packing){.run_bytes = nbf_word_bytes(f->k, f->bits), .interleaved = true};
    s->zeros = (nbf_packing){.down_columns = true, .run_bytes = nbf_word_bytes(f->n, f->bits)};
    s->offsets = f->scheme == NBF_SCHEME_GPTQ ? NBF_ZEROS_PACKED_LESS_ONE : NBF_ZEROS_PACKED;
    s->mirrored_scales = true;
    return nbf_check_grouped(s, error);
}

static nbf_status check_awq(nbf_source *s, nbf_error *error) {
    s->codes = s->zeros = (nbf_packing){.down_columns = true,
                                        .run_bytes = nbf_word_bytes(s->f.n, s->f.bits),
                                        .words = NBF_WORD_AWQ_ORDER};
    s->offsets = NBF_ZEROS_PACKED;
    s->mirrored_scales = true;
    return nbf_check_grouped(s, error);
}

const nbf_scheme_traits nbf_gptq_scheme = {
    "GPTQ", NBF_WIDTH(2) | NBF_WIDTH(3) | NBF_WIDTH(4) | NBF_WIDTH(8), check_gptq,
    nbf_read_grouped};
const nbf_scheme_traits nbf_gptq_v2_scheme = {
    "GPTQ v2", NBF_WIDTH(2) | NBF_WIDTH(3) | NBF_WIDTH(4) | NBF_WIDTH(8), check_gptq,
    nbf_read_grouped};
const nbf_scheme_traits nbf_awq_scheme = {"AWQ", NBF_WIDTH(4), check_awq, nbf_read_grouped};
