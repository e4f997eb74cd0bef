/* Which keys a band's tokens see, and what is added to their scores. */
#ifndef NBF_ATTENTION_SIGHT_H
#define NBF_ATTENTION_SIGHT_H

#include "kernels/attention/job.h"

typedef struct nbf_row_band {
    int64_t sequence;
    int64_t first_row, first_token;
    int rows, tokens;
    int64_t position;           /* of its first token */
    int64_t first_key, end_key; /* it sees none outside these */
} nbf_row_band;

nbf_row_band nbf_band_of(const nbf_attention_job *job, int64_t sequence, int64_t band);

/* NBF_TILE_KEYS keys from `first` on, a bit each. A token sees a key if any of its heads does. */
typedef struct nbf_sight {
    int64_t first;
    uint64_t any, seen[NBF_MOST_TILE_ROWS];
    bool biased; /* the scores of keys that are seen need more than their products */
} nbf_sight;

void nbf_look(const nbf_attention_job *job, const nbf_row_band *band, int64_t first,
              nbf_sight *sight);

/* The bias of one of the band's rows, for the keys that have the given bits. The last of those is
 * the highest. */
void nbf_find_bias(const nbf_attention_job *job, const nbf_row_band *band, const nbf_sight *sight,
                   int64_t kv_head, int row, const uint8_t *bits, int keys, float *bias);

#endif
