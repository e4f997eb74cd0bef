/* Conversions between element types. They have no branches, so that the loops vectorize. */
#include "layout/elements.h"

const char *nbf_type_name(nbf_type type) { return nbf_traits_of(type)->name; }

int nbf_type_bits(nbf_type type) { return nbf_bits(type); }

enum { F16_REBIAS = (127 - 15) << 23, F32_INFINITY = 0x7f800000 };

NBF_INLINE uint32_t choose(bool condition, uint32_t yes, uint32_t no) {
    const uint32_t mask = 0 - (uint32_t)condition;
    return (yes & mask) | (no & ~mask);
}

NBF_INLINE float from_f16(uint32_t half) {
    const uint32_t magnitude = half & 0x7fff;
    const uint32_t subnormal = nbf_float_bits((float)(int32_t)magnitude * 0x1p-24f);
    const uint32_t normal = (magnitude << 13) + F16_REBIAS;
    const uint32_t finite = choose(magnitude < 0x400, subnormal, normal);
    return nbf_bits_float(finite | choose(magnitude >= 0x7c00, F32_INFINITY, 0) |
                          (half & 0x8000) << 16);
}

/* Drops the low `bits` bits, rounding to nearest even. */
NBF_INLINE uint32_t round_off(uint32_t value, int bits) {
    return (value + (1u << (bits - 1)) - 1 + (value >> bits & 1)) >> bits;
}

NBF_INLINE uint32_t to_f16(float value) {
    const uint32_t bits = nbf_float_bits(value);
    const int32_t magnitude = (int32_t)(bits & 0x7fffffff);
    /* Floats near 0.5 are 2^-24 apart, like subnormal halves, so the sum does the rounding. */
    const uint32_t subnormal =
        nbf_float_bits(nbf_bits_float((uint32_t)magnitude) + 0.5f) - nbf_float_bits(0.5f);
    const uint32_t normal = round_off((uint32_t)magnitude - F16_REBIAS, 13);
    const uint32_t finite = choose(magnitude < (127 - 14) << 23, subnormal, normal);
    const uint32_t beyond = choose(magnitude > F32_INFINITY, 0x7e00, 0x7c00);
    return choose(magnitude < (127 + 16) << 23, finite, beyond) | (bits >> 16 & 0x8000);
}

NBF_INLINE uint32_t to_bf16(float value) {
    const uint32_t bits = nbf_float_bits(value);
    const bool nan = (int32_t)(bits & 0x7fffffff) > F32_INFINITY;
    return choose(nan, bits >> 16 | 0x40, round_off(bits, 16));
}

NBF_INLINE uint32_t get_half(const uint8_t *bytes, int64_t index) {
    uint16_t half;
    memcpy(&half, bytes + 2 * index, sizeof half);
    return half;
}

/* Its exponent and mantissa are moved into a half, whose bias is 8 higher. */
NBF_INLINE float from_e4m3(uint32_t code) {
    const uint32_t magnitude = code & 0x7f;
    return from_f16((code & 0x80) << 8 | choose(magnitude == 0x7f, 0x7e00, magnitude << 7)) * 256;
}

NBF_INLINE float from_e8m0(uint32_t code) {
    const uint32_t top_of_mantissa = 1 << 22; /* makes 2^-127 of a zero, and NaN of an infinity */
    return nbf_bits_float(code << 23 | choose(code == 0 || code == 255, top_of_mantissa, 0));
}

NBF_INLINE float from_gguf_e8m0(uint32_t code) {
    return nbf_bits_float(choose(code < 2, (code + 1) << 21, (code - 1) << 23));
}

NBF_INLINE float from_gguf_e4m3(uint32_t code) {
    return from_f16(choose(code == 0x7f, 0, (code & 0x7f) << 7)) * 128;
}

static void widen_fields(float *out, nbf_type type, const void *stream, int64_t first,
                         int64_t count) {
    const float *table = nbf_traits_of(type)->table;
    for (int64_t done = 0; done < count; done += NBF_PIECE, out += NBF_PIECE) {
        const int64_t length = nbf_min(NBF_PIECE, count - done);
        uint8_t fields[NBF_PIECE];
        nbf_unpack_fields(fields, stream, first + done, length, nbf_bits(type));
        for (int64_t i = 0; i < length; i++)
            out[i] = table ? table[fields[i]] : (float)nbf_integer_of(type, fields[i]);
    }
}

/* `sign` is 8 for two's complement and 0 for unsigned nibbles. */
static void widen_nibbles(float *restrict out, const uint8_t *restrict bytes, int64_t first,
                          int64_t count, int sign) {
    bytes += first / 2;
    if (first % 2 && count > 0) {
        *out++ = (float)((*bytes++ >> 4 ^ sign) - sign);
        count--;
    }
    for (int64_t i = 0; i < count / 2; i++) {
        out[2 * i] = (float)(((bytes[i] & 15) ^ sign) - sign);
        out[2 * i + 1] = (float)((bytes[i] >> 4 ^ sign) - sign);
    }
    if (count % 2) out[count - 1] = (float)(((bytes[count / 2] & 15) ^ sign) - sign);
}

void nbf_widen(float *out, nbf_type type, const void *stream, int64_t first, int64_t count) {
    const uint8_t *bytes = stream;
    switch (type) {
    case NBF_F32: memcpy(out, bytes + 4 * first, 4 * (size_t)count); break;
    case NBF_F16:
        for (int64_t i = 0; i < count; i++) out[i] = from_f16(get_half(bytes, first + i));
        break;
    case NBF_BF16:
        for (int64_t i = 0; i < count; i++)
            out[i] = nbf_bits_float(get_half(bytes, first + i) << 16);
        break;
    case NBF_I8:
        for (int64_t i = 0; i < count; i++) out[i] = (float)(int8_t)bytes[first + i];
        break;
    case NBF_U8:
        for (int64_t i = 0; i < count; i++) out[i] = (float)bytes[first + i];
        break;
    case NBF_I4: widen_nibbles(out, bytes, first, count, 8); break;
    case NBF_U4: widen_nibbles(out, bytes, first, count, 0); break;
    case NBF_F8_E4M3:
        for (int64_t i = 0; i < count; i++) out[i] = from_e4m3(bytes[first + i]);
        break;
    case NBF_F8_E5M2:
        for (int64_t i = 0; i < count; i++) out[i] = from_f16((uint32_t)bytes[first + i] << 8);
        break;
    case NBF_F8_E8M0:
        for (int64_t i = 0; i < count; i++) out[i] = from_e8m0(bytes[first + i]);
        break;
    case NBF_GGUF_E8M0:
        for (int64_t i = 0; i < count; i++) out[i] = from_gguf_e8m0(bytes[first + i]);
        break;
    case NBF_GGUF_E4M3:
        for (int64_t i = 0; i < count; i++) out[i] = from_gguf_e4m3(bytes[first + i]);
        break;
    default: widen_fields(out, type, stream, first, count); break;
    }
}

NBF_INLINE uint32_t to_code(float value) { return (uint32_t)(int32_t)value; }

static void narrow_nibbles(uint8_t *restrict bytes, int64_t first, const float *restrict values,
                           int64_t count) {
    if (first % 2 && count > 0) {
        nbf_set_bits(bytes, first++, 4, to_code(*values++));
        count--;
    }
    for (int64_t i = 0; i < count / 2; i++)
        bytes[first / 2 + i] =
            (uint8_t)((to_code(values[2 * i]) & 15) | to_code(values[2 * i + 1]) << 4);
    if (count % 2) nbf_set_bits(bytes, first + count - 1, 4, to_code(values[count - 1]));
}

static void narrow_fields(void *stream, int bits, int64_t first, const float *values,
                          int64_t count) {
    for (int64_t done = 0; done < count; done += NBF_PIECE) {
        const int64_t length = nbf_min(NBF_PIECE, count - done);
        uint8_t fields[NBF_PIECE];
        for (int64_t i = 0; i < length; i++) fields[i] = (uint8_t)to_code(values[done + i]);
        nbf_pack_fields(stream, first + done, fields, length, bits);
    }
}

void nbf_narrow(void *stream, nbf_type type, int64_t first, const float *values, int64_t count) {
    switch (type) {
    case NBF_F32: memcpy((uint8_t *)stream + 4 * first, values, 4 * (size_t)count); break;
    case NBF_F16:
        for (int64_t i = 0; i < count; i++) nbf_set_bits(stream, first + i, 16, to_f16(values[i]));
        break;
    case NBF_BF16:
        for (int64_t i = 0; i < count; i++) nbf_set_bits(stream, first + i, 16, to_bf16(values[i]));
        break;
    case NBF_I8:
    case NBF_U8:
        for (int64_t i = 0; i < count; i++) nbf_set_bits(stream, first + i, 8, to_code(values[i]));
        break;
    case NBF_I4:
    case NBF_U4: narrow_nibbles(stream, first, values, count); break;
    default: narrow_fields(stream, nbf_bits(type), first, values, count); break;
    }
}

static void copy_fields(void *to, int64_t to_index, const void *from, int64_t from_index,
                        int64_t count, int bits) {
    const int64_t whole = to_index * bits % 8 || from_index * bits % 8 ? 0 : count / 8 * 8;
    memcpy((uint8_t *)to + to_index * bits / 8, (const uint8_t *)from + from_index * bits / 8,
           (size_t)(whole * bits / 8));
    for (int64_t done = whole; done < count; done += NBF_PIECE) {
        const int64_t length = nbf_min(NBF_PIECE, count - done);
        uint8_t fields[NBF_PIECE];
        nbf_unpack_fields(fields, from, from_index + done, length, bits);
        nbf_pack_fields(to, to_index + done, fields, length, bits);
    }
}

void nbf_copy_elements(void *to, int64_t to_index, const void *from, int64_t from_index,
                       int64_t count, int bits) {
    if (bits % 4) {
        copy_fields(to, to_index, from, from_index, count, bits);
        return;
    }
    if (bits == 4 && to_index % 2 && count > 0) {
        nbf_set_bits(to, to_index++, 4, nbf_get_bits(from, from_index++, 4));
        count--;
    }
    uint8_t *restrict out = (uint8_t *)to + to_index * bits / 8;
    const uint8_t *restrict in = (const uint8_t *)from + from_index * bits / 8;
    if (bits == 4 && from_index % 2)
        for (int64_t i = 0; i < count / 2; i++) out[i] = (uint8_t)(in[i] >> 4 | in[i + 1] << 4);
    else
        memcpy(out, in, (size_t)(count * bits / 8));
    if (bits == 4 && count % 2)
        nbf_set_bits(to, to_index + count - 1, 4, nbf_get_bits(from, from_index + count - 1, 4));
}
