/* Streams of fields of 1 to 8 bits, low bits first, to and from a byte for each field. */
#ifndef NBF_FIELDS_H
#define NBF_FIELDS_H

#include "layout/elements.h"

/* Indices count fields. Only the bytes that hold the fields are touched, and only the low `bits`
 * bits of a byte are stored. */
void nbf_unpack_fields(uint8_t *out, const void *stream, int64_t first, int64_t count, int bits);
void nbf_pack_fields(void *stream, int64_t first, const uint8_t *fields, int64_t count, int bits);

#endif
