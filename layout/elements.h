/* Unaligned access to streams of elements. An index counts elements. */
#ifndef NBF_ELEMENTS_H
#define NBF_ELEMENTS_H

#include "layout/fields.h"

NBF_INLINE uint32_t nbf_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

NBF_INLINE float nbf_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The raw bits of one element. */
NBF_INLINE uint32_t nbf_get_bits(const void *stream, int64_t index, int bits) {
    const uint8_t *bytes = stream;
    if (bits == 4) return (uint32_t)(bytes[index >> 1] >> (index & 1) * 4) & 15;
    if (bits < 8) return nbf_get_field(stream, index, bits);
    uint32_t value = 0;
    memcpy(&value, bytes + index * (bits / 8), (size_t)bits / 8);
    return value;
}

NBF_INLINE void nbf_set_bits(void *stream, int64_t index, int bits, uint32_t value) {
    uint8_t *bytes = stream;
    if (bits == 4) {
        const int shift = (int)(index & 1) * 4;
        bytes[index >> 1] =
            (uint8_t)((bytes[index >> 1] & (0xf0 >> shift)) | (value & 15) << shift);
    } else if (bits < 8) {
        nbf_set_field(stream, index, bits, value);
    } else {
        memcpy(bytes + index * (bits / 8), &value, (size_t)bits / 8);
    }
}

/* Elements that a function may keep on its stack to work through a row or a stream. */
enum { NBF_PIECE = 512 };

/* Converts `count` elements from index `first` on to f32, exactly. */
void nbf_widen(float *out, nbf_type type, const void *stream, int64_t first, int64_t count);

NBF_INLINE float nbf_get(nbf_type type, const void *stream, int64_t index) {
    float value;
    nbf_widen(&value, type, stream, index, 1);
    return value;
}

/* Stores `count` values from index `first` on. Float types round to nearest even; for integer
 * types the values must be whole and in range. Minifloats cannot be stored. */
void nbf_narrow(void *stream, nbf_type type, int64_t first, const float *values, int64_t count);

/* memcpy for elements, which may start and end in the middle of a byte. */
void nbf_copy_elements(void *to, int64_t to_index, const void *from, int64_t from_index,
                       int64_t count, int bits);

#endif
