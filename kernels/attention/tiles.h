/* Describes a tile to the kernel. It has only keys that one of its rows sees. */
#ifndef NBF_ATTENTION_TILES_H
#define NBF_ATTENTION_TILES_H

#include "kernels/attention/sight.h"

/* A worker at one cell, or at those of neighbouring heads. */
typedef struct nbf_visit {
    const nbf_attention_job *job;
    uint8_t *desk;
    nbf_row_band band;
    int64_t first_head;
    int heads;
    nbf_attending state; /* of the first head's rows, which the others' follow */
} nbf_visit;

NBF_INLINE nbf_attending nbf_rows_from(const nbf_visit *v, int head, int row) {
    const int64_t at = head * v->job->band_rows + row;
    return (nbf_attending){v->state.q + at * v->job->key_room, v->state.softmax + at,
                           v->state.sums + at * v->job->value_room};
}

/* Takes the band's tokens from `first` to `last` through the keys that any of them sees. */
void nbf_attend_tokens(const nbf_visit *v, const nbf_sight *sight, int first, int last);

#endif
