/* How x lies once it is prepared. Each layout is a file of this folder, and a kernel names the one
 * that it reads. A layout places the rows of a band, which has room for `width` side by side. */
#ifndef NBF_ACTIVATIONS_LAYOUT_H
#define NBF_ACTIVATIONS_LAYOUT_H

#include "kernels/weights/weights.h"

enum { NBF_MAX_GROUP = 256 /* 256 * 128 * 32767 fits int32 */ };

typedef struct nbf_x_layout nbf_x_layout;

/* A layout, and all else that settles where a value lies. */
typedef struct nbf_activations {
    const nbf_x_layout *layout;
    int limbs;    /* the int8 codes that make one value: 1 in int8, 2 in int16 and 0 in f32 */
    int group;    /* the activations that share a scale; 0 in f32 */
    int fields;   /* the codes in a word of the weights, where that matters; or 0 */
    bool ordered; /* as the weights' K is */
    int64_t row_bytes;
} nbf_activations;

struct nbf_row_piece;
struct nbf_super_pair;

/* An instruction set's, for the layouts of those names. */
typedef struct nbf_quantizers {
    void (*pairs)(const struct nbf_row_piece *piece);
    void (*super_pairs)(const float *x, struct nbf_super_pair *out, int slot); /* of one row */
} nbf_quantizers;

/* At most NBF_PIECE values of one row of a band, from a multiple of that on. */
typedef struct nbf_piece {
    const nbf_activations *x;
    const nbf_quantizers *quantizers;
    void *start; /* of the record that holds its first value */
    int row, rows, width;
    int64_t first, count;
} nbf_piece;

struct nbf_x_layout {
    char name[8]; /* which tells it from the others in an activation key */
    /* Sets `row_bytes`, and `group` or `fields` if it has those. `block` is the caller's. */
    void (*measure)(nbf_activations *x, const nbf_weights *w, int block);
    /* The bytes from the start of a band to the record that holds x[row, k]. */
    int64_t (*offset)(const nbf_activations *x, int width, int64_t row, int64_t k);
    /* From values that have zeros up to a multiple of NBF_MAX_GROUP. */
    void (*store)(const nbf_piece *piece, const float *values);
    /* From the same piece of a band that has one row. */
    void (*copy)(const nbf_piece *piece, const void *from);
};

#endif
