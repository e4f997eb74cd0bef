/* The search for a block's scale and offset, and the rounding that it shares with the quantizer. */
#ifndef NBF_SEARCH_H
#define NBF_SEARCH_H

#include "layout/tensor.h"

typedef struct nbf_range {
    float low, high;
} nbf_range;

/* One block's, as they will be stored. Symmetric codes have their midpoint as `offset`. */
typedef struct nbf_parameters {
    float scale, offset;
} nbf_parameters;

NBF_INLINE nbf_range nbf_code_range(nbf_type type) {
    const float half = (float)nbf_code_count(type) / 2, middle = (float)nbf_midpoint(type);
    return (nbf_range){middle - half, middle + half - 1};
}

/* The code whose value, scale * (code - zero) + added, is nearest. The scale is not 0. */
NBF_INLINE float nbf_nearest_code(float value, float scale, float added, float zero,
                                  nbf_range codes) {
    const float rounder = 0x1.8p23f; /* floats near this are whole numbers */
    const float code = ((value - added) / scale + rounder) - rounder + zero;
    const float raised = code > codes.low ? code : codes.low;
    return raised < codes.high ? raised : codes.high;
}

/* Parameters near `plain` for block `index` of `t`, with which that block of `dense` has no more
 * squared error. Needs the default float mode. */
nbf_parameters nbf_search_block(const nbf_tensor *dense, const nbf_tensor *t, bool symmetric,
                                int64_t index, nbf_parameters plain);

#endif
