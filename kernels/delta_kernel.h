/* The contract for the gated delta rule. The rows of a state do not affect each other, so a kernel
 * takes NBF_DELTA_ROWS of them through all the tokens. delta_scalar.c defines the result, up to the
 * order and the rounding of its sums. */
#ifndef NBF_DELTA_KERNEL_H
#define NBF_DELTA_KERNEL_H

#include <nibfold/delta.h>

enum { NBF_DELTA_ROWS = 32 };

/* Floats of any alignment, for each token. */
typedef struct nbf_series {
    const uint8_t *first;
    int64_t stride; /* in bytes */
} nbf_series;

typedef struct nbf_delta_strip {
    int64_t tokens;
    int length;
    bool per_column;
    float scale;
    nbf_series q, k, decay, rate;
    nbf_series v, out; /* from the strip's first row on; the second is written */
    const uint8_t *state;
    uint8_t *new_state;
} nbf_delta_strip;

static inline const uint8_t *nbf_at_token(nbf_series series, int64_t token) {
    return series.first + token * series.stride;
}

void nbf_scalar_delta(const nbf_delta_strip *strip);

#endif
