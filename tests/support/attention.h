/* Random calls of attention, and what they should give. */
#ifndef NBF_TESTS_ATTENTION_H
#define NBF_TESTS_ATTENTION_H

#include "tests/support/test.h"

extern const nbf_cache_type cache_types[9];

/* Random Q, K and V for the shape and the types in `a`, with every stride set. Each ends at a guard
 * page. With `scattered`, the axes have any order and gaps between them. */
void fill_attention(nbf_attention_args *a, bool scattered);

/* A dense mask of zeros, or for u8 of ones, in the shape and the type that `a` has for it. */
void add_mask(nbf_attention_args *a);

/* Minus infinity hides the key. */
void set_mask(const nbf_attention_args *a, int64_t sequence, int64_t head, int64_t token,
              int64_t key, float bias);

/* Overwrites all heads of one token of a cache with NaNs, or else infinities. */
void spoil_token(const nbf_attention_args *a, const nbf_cache *c, int64_t sequence, int64_t token,
                 bool nan);

/* Runs it in a new workspace that is full of NaNs, and returns a dense result in f32. Nothing
 * between the rows of `out` may change. */
float *attend(nbf_attention_args a);

/* Compares a result with sums in double. The error is bounded by what the roundings of each score
 * and each weight can do. */
void assert_attention(const float *out, const nbf_attention_args *a);

/* Those that have a kernel of their own and run here, the scalar one first, and then NBF_ISA_BEST.
 */
const nbf_isa *attention_isas(void);

int64_t results_in(const nbf_attention_args *a);

#endif
