/* Moving elements of any type. */
#ifndef NBF_TRANSPOSE_H
#define NBF_TRANSPOSE_H

#include "layout/shape.h"

/* A transpose: output axis i is axis perm[i] of `from`. */
typedef struct nbf_move {
    nbf_dims from;
    int perm[NBF_MAX_RANK];
} nbf_move;

/* The same move without axes of length 1, and with axes that stay neighbours merged. Its rank is
 * below 2 if nothing moves. */
nbf_move nbf_simplify_move(const nbf_move *move);

void nbf_transpose(void *to, const void *from, const nbf_move *move, int bits);

/* The same where `length` neighbouring elements travel as one. */
void nbf_transpose_entries(void *to, const void *from, const nbf_move *move, int bits,
                           int64_t length);

/* A matrix inside a stream: the index of its first element, and from row to row. */
typedef struct nbf_window {
    int64_t first, stride;
} nbf_window;

/* Writes the transpose of the `rows` by `columns` matrix `in` of `from` to `out` of `to`. */
void nbf_transpose_window(void *to, nbf_window out, const void *from, nbf_window in, int64_t rows,
                          int64_t columns, int bits);

#endif
