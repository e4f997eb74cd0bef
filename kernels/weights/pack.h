/* Interleaving the planes that weights.h draws. `source` is the tensor as it lies, and `w` the
 * description of the result. */
#ifndef NBF_PACK_H
#define NBF_PACK_H

#include "kernels/weights/weights.h"

void nbf_pack_codes(const nbf_weights *source, const nbf_weights *w, uint8_t *codes);
void nbf_pack_grid(const nbf_weights *source, const nbf_weights *w, nbf_part part, uint8_t *plane);

#endif
