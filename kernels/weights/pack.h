/* Packing: choose the layout, then write the header and each plane. */
#ifndef NBF_PACK_H
#define NBF_PACK_H

#include "kernels/weights/interleave.h"

/* The size, packing into the caller's memory, and packing into memory that the handle owns. A plane
 * whose part has no data is left to the caller. */
nbf_status nbf_pack_size(const nbf_weights *source, size_t *bytes, nbf_error *error);
nbf_status nbf_pack_into(const nbf_weights *source, void *packed, size_t bytes, nbf_error *error);
nbf_status nbf_pack_anew(const nbf_weights *source, nbf_weights **out, nbf_error *error);

#endif
