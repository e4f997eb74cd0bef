/* What the layouts of f32 share. */
#ifndef NBF_ACTIVATIONS_FLOATS_H
#define NBF_ACTIVATIONS_FLOATS_H

#include "kernels/activations/layout.h"

enum { NBF_DIRECT_UNIT = 128, NBF_FLOAT_STEP = 8 };

extern const nbf_x_layout nbf_x_rows, nbf_x_fields, nbf_x_steps, nbf_x_bf16_steps;

/* How many elements of a type the direct kernels decode from one lane. */
NBF_INLINE int nbf_fields_of(nbf_type type) { return nbf_bits(type) == 4 ? 8 : 4; }

/* The floats that a piece takes with its zeros. */
NBF_INLINE int64_t nbf_padded_count(const nbf_piece *p) {
    return nbf_min(NBF_PIECE, p->x->row_bytes / (int64_t)sizeof(float) - p->first);
}

/* For those whose rows lie one after another. */
NBF_INLINE int64_t nbf_offset_in_rows(const nbf_activations *x, int width, int64_t row, int64_t k) {
    (void)width;
    return row * x->row_bytes + k * (int64_t)sizeof(float);
}

NBF_INLINE void nbf_copy_in_rows(const nbf_piece *p, const void *from) {
    memcpy(p->start, from, (size_t)nbf_padded_count(p) * sizeof(float));
}

#endif
