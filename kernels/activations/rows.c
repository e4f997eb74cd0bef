/* f32, row by row, for the direct kernels, with zeros up to a multiple of NBF_DIRECT_UNIT. */
#include "kernels/activations/floats.h"

static void measure(nbf_activations *x, const nbf_weights *w, int block) {
    (void)block;
    x->row_bytes = nbf_round_up(w->k, NBF_DIRECT_UNIT) * (int64_t)sizeof(float);
}

static void store(const nbf_piece *p, const float *values) { nbf_copy_in_rows(p, values); }

const nbf_x_layout nbf_x_rows = {"rows", measure, nbf_offset_in_rows, store, nbf_copy_in_rows};
