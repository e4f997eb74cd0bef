/* How fast this machine can multiply int8: the floor under any prefill. */
#ifndef NBF_COMPARE_MULTIPLIERS_H
#define NBF_COMPARE_MULTIPLIERS_H

#include <nibfold/matmul.h>

/* Makes that many products with the dot instruction of `isa`, and does nothing else. False if it
 * has none: in plain AVX2 and NEON a dot product is several instructions. */
bool multiply_bare(nbf_isa isa, int64_t products, int threads);

#endif
