/* f32, row by row, for the direct kernels. A row has zeros up to a multiple of the unit. */
#ifndef NBF_ACTIVATIONS_ROWS_H
#define NBF_ACTIVATIONS_ROWS_H

#include "kernels/activations/layout.h"

enum { NBF_DIRECT_UNIT = 128 };

extern const nbf_x_layout nbf_x_rows;

/* The floats that a piece takes in any layout of f32, with its zeros. */
NBF_INLINE int64_t nbf_padded_count(const nbf_piece *p) {
    return nbf_min(NBF_PIECE, p->x->row_bytes / (int64_t)sizeof(float) - p->first);
}

/* These serve other layouts of whole rows too. */
int64_t nbf_offset_in_rows(const nbf_activations *x, int width, int64_t row, int64_t k);
void nbf_copy_in_rows(const nbf_piece *piece, const void *from);

#endif
