/* Streams of fields of 1 to 8 bits, low bits first, to and from a byte for each field. */
#ifndef NBF_FIELDS_H
#define NBF_FIELDS_H

#include "layout/types.h"

/* A field has at most 8 bits, so it touches at most two bytes. */
NBF_INLINE uint32_t nbf_get_field(const void *stream, int64_t index, int bits) {
    const uint8_t *bytes = (const uint8_t *)stream + (index * bits >> 3);
    const int shift = (int)(index * bits & 7);
    const uint32_t window = bytes[0] | (shift + bits > 8 ? (uint32_t)bytes[1] << 8 : 0);
    return window >> shift & ((1u << bits) - 1);
}

NBF_INLINE void nbf_set_field(void *stream, int64_t index, int bits, uint32_t value) {
    uint8_t *bytes = (uint8_t *)stream + (index * bits >> 3);
    const int shift = (int)(index * bits & 7);
    const uint32_t mask = ((1u << bits) - 1) << shift, placed = value << shift & mask;
    bytes[0] = (uint8_t)((bytes[0] & ~mask) | placed);
    if (shift + bits > 8) bytes[1] = (uint8_t)((bytes[1] & ~mask >> 8) | placed >> 8);
}

/* Indices count fields. Only the bytes that hold the fields are touched, and only the low `bits`
 * bits of a byte are stored. */
void nbf_unpack_fields(uint8_t *out, const void *stream, int64_t first, int64_t count, int bits);
void nbf_pack_fields(void *stream, int64_t first, const uint8_t *fields, int64_t count, int bits);

#endif
