/* As rows.h, but in the order in which the direct kernels decode quantized [N, K]: each run of 16
 * words' worth of K is transposed to [field of the word][word]. */
#ifndef NBF_ACTIVATIONS_FIELDS_H
#define NBF_ACTIVATIONS_FIELDS_H

#include "kernels/activations/rows.h"

extern const nbf_x_layout nbf_x_fields;

/* How many elements of a type the direct kernels decode from one lane. */
NBF_INLINE int nbf_fields_of(nbf_type type) { return nbf_bits(type) == 4 ? 8 : 4; }

#endif
