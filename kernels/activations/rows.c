#include "kernels/activations/rows.h"

static void measure(nbf_activations *x, const nbf_weights *w, int block) {
    (void)block;
    x->row_bytes = nbf_round_up(w->k, NBF_DIRECT_UNIT) * (int64_t)sizeof(float);
}

int64_t nbf_offset_in_rows(const nbf_activations *x, int width, int64_t row, int64_t k) {
    (void)width;
    return row * x->row_bytes + k * (int64_t)sizeof(float);
}

void nbf_copy_in_rows(const nbf_piece *p, const void *from) {
    memcpy(p->start, from, (size_t)nbf_padded_count(p) * sizeof(float));
}

static void store(const nbf_piece *p, const float *values) { nbf_copy_in_rows(p, values); }

const nbf_x_layout nbf_x_rows = {"rows", measure, nbf_offset_in_rows, store, nbf_copy_in_rows};
