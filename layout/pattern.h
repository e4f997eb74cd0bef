/* How the entries of a grid repeat along a flattened tensor.
 *
 * An axis of 64 with blocks of 32 is a factor 2 along which the entry varies, then a factor 32
 * along which it is constant. A pattern lists such factors for all axes, slowest first, with
 * neighbours of one kind multiplied together. It does not depend on the shape, so reshape,
 * squeeze and expand_dims leave it alone, and a chain of them needs only its last shape to fit. */
#ifndef NBF_PATTERN_H
#define NBF_PATTERN_H

#include "layout/transpose.h"

typedef enum nbf_factor_kind {
    NBF_FACTOR_VARYING,
    NBF_FACTOR_CONSTANT,
    NBF_FACTOR_WHOLE, /* an axis that must stay one axis: ragged, or stored out of order */
    NBF_FACTOR_VECTOR /* constant, and never split: the values of one code, which have an order */
} nbf_factor_kind;

typedef struct nbf_factor {
    nbf_factor_kind kind;
    int64_t length;
    int64_t block; /* of a whole axis */
} nbf_factor;

/* Every factor is at least 2 and their product is below NBF_SIZE_LIMIT. */
typedef struct nbf_pattern {
    int count;
    nbf_factor factors[56];
} nbf_pattern;

void nbf_pattern_of_grid(nbf_pattern *pattern, const nbf_dims *dims, const int64_t *block);

/* A pattern that only follows one axis: its grid has blocks of 1 there. */
void nbf_pattern_of_axis(nbf_pattern *pattern, const nbf_dims *dims, int axis);

/* The pattern of codes that each stand for `length` neighbours along `axis`. */
void nbf_pattern_of_vectors(nbf_pattern *pattern, const nbf_dims *dims, int axis, int64_t length);

/* Follows a move of the tensor, and gives the move that the grid's entries must make. */
nbf_status nbf_pattern_move(nbf_pattern *pattern, const nbf_move *move, nbf_move *grid_move,
                            nbf_error *error);

/* The block lengths that give this pattern on `dims`, or NBF_DECLINED. */
nbf_status nbf_pattern_blocks(const nbf_pattern *pattern, const nbf_dims *dims, int64_t *block,
                              nbf_error *error);

#endif
