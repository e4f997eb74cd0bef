/* MLX's affine mode: rows of words, and a scale and a bias for each group. */
#include "layout/formats/schemes.h"

static nbf_status check(nbf_source *s, nbf_error *error) {
    s->codes = (nbf_packing){.run_bytes = nbf_word_bytes(s->f.k, s->f.bits)};
    s->offsets = NBF_BIASES_FLOAT;
    return nbf_check_grouped(s, error);
}

const nbf_scheme_traits nbf_mlx_scheme = {.name = "MLX",
                                          .widths = NBF_WIDTHS_UP_TO(6) | NBF_WIDTH(8),
                                          .check = check,
                                          .read = nbf_read_grouped};
