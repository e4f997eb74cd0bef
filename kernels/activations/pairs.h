/* int8 codes with a scale for each group, as nbf_pair[chunks][pairs].
 *
 * A record has two slots. In int8 they are two rows, and a last slot that has no row is zero. In
 * int16 they are the limbs of one row, which is scale * (256 * high + low). A chunk is 32 values of
 * K, or 16 if the group is. */
#ifndef NBF_ACTIVATIONS_PAIRS_H
#define NBF_ACTIVATIONS_PAIRS_H

#include "kernels/activations/layout.h"

enum { NBF_CODE_LIMIT = 127 /* -128 has no opposite, and AVX2 negates activations */ };

/* Eight values of K in both slots. */
typedef int8_t nbf_octets[2][8];

typedef struct nbf_pair {
    nbf_octets codes[4]; /* [k / 8][slot][k % 8] */
    /* These two are set in the last chunk of a group, and in int16 only for slot 0. */
    float scale[2];
    float sum[2]; /* scale * the sum of the group's codes */
    /* -8 and -128 times the sum of the chunk's codes. They take the zero point out of a dot product
     * with 4- or 8-bit weights that were made unsigned. */
    int32_t compensation4[2], compensation8[2];
} nbf_pair;

/* A piece of one row of x, to be quantized. */
typedef struct nbf_row_piece {
    const float *x; /* zero-padded to whole groups */
    int chunks;     /* to write; the last group may have fewer than the others */
    int group, limbs;
    int slot; /* the first that the row fills */
    nbf_pair *out;
    int out_stride; /* from chunk to chunk */
} nbf_row_piece;

extern const nbf_x_layout nbf_x_pairs;

NBF_INLINE int nbf_chunk_of(int group) { return group < NBF_CHUNK ? group : NBF_CHUNK; }

NBF_INLINE int nbf_pairs_of(int rows, int limbs) { return (rows * limbs + 1) / 2; }

/* A piece's records, in any layout of two slots. */
typedef struct nbf_records {
    int64_t count, stride;
    int slot;
} nbf_records;

/* Each has `length` values of K in `bytes`. A last row with no partner clears the slot beside it.
 */
NBF_INLINE nbf_records nbf_open_records(const nbf_piece *p, const int64_t length,
                                        const size_t bytes) {
    const int limbs = p->x->limbs;
    const nbf_records r = {nbf_ceil_div(p->count, length), nbf_pairs_of(p->width, limbs),
                           p->row * limbs % 2};
    for (int64_t i = 0; limbs == 1 && r.slot == 0 && p->row == p->rows - 1 && i < r.count; i++)
        memset((uint8_t *)p->start + (size_t)(i * r.stride) * bytes, 0, bytes);
    return r;
}

#endif
