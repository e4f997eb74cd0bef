/* MLX's affine mode: rows of words, and a scale and a bias for each group. */
#include "layout/formats/schemes.h"

static nbf_status lay_out(nbf_source *s, nbf_error *error) {
    (void)error;
    s->codes = (nbf_packing){.run_bytes = nbf_word_bytes(s->f.k, s->f.bits)};
    s->offsets = NBF_BIASES_FLOAT;
    return NBF_OK;
}

const nbf_scheme_traits nbf_mlx_scheme = {
    "MLX", {[2] = true, [3] = true, [4] = true, [5] = true, [6] = true, [8] = true}, lay_out};
