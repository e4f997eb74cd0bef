/* GPTQ and AWQ. Both store a weight as [K, N], and pack its zero points along N. */
#include "layout/formats/schemes.h"

static nbf_status lay_out_gptq(nbf_source *s, nbf_error *error) {
    (void)error;
    const nbf_foreign *f = &s->f;
    s->codes = (nbf_packing){.run_bytes = nbf_word_bytes(f->k, f->bits), .interleaved = true};
    s->zeros = (nbf_packing){.down_columns = true, .run_bytes = nbf_word_bytes(f->n, f->bits)};
    s->offsets = f->scheme == NBF_SCHEME_GPTQ ? NBF_ZEROS_PACKED_LESS_ONE : NBF_ZEROS_PACKED;
    s->mirrored_scales = true;
    return NBF_OK;
}

static nbf_status lay_out_awq(nbf_source *s, nbf_error *error) {
    (void)error;
    s->codes = s->zeros = (nbf_packing){.down_columns = true,
                                        .run_bytes = nbf_word_bytes(s->f.n, s->f.bits),
                                        .words = NBF_WORD_AWQ_ORDER};
    s->offsets = NBF_ZEROS_PACKED;
    s->mirrored_scales = true;
    return NBF_OK;
}

const nbf_scheme_traits nbf_gptq_scheme = {
    "GPTQ", {[2] = true, [3] = true, [4] = true, [8] = true}, lay_out_gptq};
const nbf_scheme_traits nbf_gptq_v2_scheme = {
    "GPTQ v2", {[2] = true, [3] = true, [4] = true, [8] = true}, lay_out_gptq};
const nbf_scheme_traits nbf_awq_scheme = {"AWQ", {[4] = true}, lay_out_awq};
