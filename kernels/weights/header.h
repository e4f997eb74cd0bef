/* Writing and reading the header that format.h lays out. */
#ifndef NBF_HEADER_H
#define NBF_HEADER_H

#include "kernels/weights/weights.h"

void nbf_write_header(const nbf_weights *w, uint8_t *packed);

/* Checks packed bytes and describes them in `w`. */
nbf_status nbf_read_header(const uint8_t *packed, size_t bytes, nbf_weights *w, nbf_error *error);

/* Makes the checksum right in a version 2 header that is `bytes` long. */
void nbf_seal_header(uint8_t *packed, size_t bytes);

#endif
