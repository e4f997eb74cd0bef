/* Eight fields fill `bits` whole bytes. Three rounds of shifts spread them over the bytes of a
 * 64-bit lane, or gather them again, and a vector has two lanes. */
#include "layout/fields.h"

#include "layout/shuffles.h"

typedef uint64_t u64x2 __attribute__((vector_size(16)));

/* The low `bits` bits of every `lane` bits. */
NBF_INLINE uint64_t low_bits(const int bits, const int lane) {
    const uint64_t ones = lane == 64 ? 1 : UINT64_MAX / (((uint64_t)1 << lane) - 1);
    return (((uint64_t)1 << bits) - 1) * ones;
}

/* Two overlapping pieces make any length, and touch nothing beyond it. */
NBF_INLINE size_t piece_for(const int bytes) { return bytes >= 4 ? 4 : bytes >= 2 ? 2 : 1; }

NBF_INLINE uint64_t load_eight(const uint8_t *from, const int bits) {
    const size_t piece = piece_for(bits), rest = (size_t)bits - piece;
    uint32_t low = 0, high = 0;
    memcpy(&low, from, piece);
    memcpy(&high, from + rest, piece);
    return low | (uint64_t)high << 8 * rest;
}

NBF_INLINE void store_eight(uint8_t *to, uint64_t fields, const int bits) {
    const size_t piece = piece_for(bits), rest = (size_t)bits - piece;
    const uint32_t low = (uint32_t)fields, high = (uint32_t)(fields >> 8 * rest);
    memcpy(to + rest, &high, piece);
    memcpy(to, &low, piece);
}

NBF_INLINE void unpack_sixteen(uint8_t *out, const uint8_t *from, const int bits) {
    u64x2 v = {load_eight(from, bits), load_eight(from + bits, bits)};
    NBF_UNROLL
    for (int round = 0; round < 3; round++) {
        const int fields = 4 >> round;
        const uint64_t mask = low_bits(fields * bits, 16 * fields);
        v = (v & mask) | (v >> fields * bits & mask) << 8 * fields;
    }
    memcpy(out, &v, sizeof v);
}

NBF_INLINE void pack_sixteen(uint8_t *to, const uint8_t *from, const int bits) {
    u64x2 v = (u64x2)load(from);
    NBF_UNROLL
    for (int round = 0; round < 3; round++) {
        const int fields = 1 << round;
        const uint64_t mask = low_bits(fields * bits, 16 * fields);
        v = (v & mask) | (v >> (8 - bits) * fields & mask << fields * bits);
    }
    store_eight(to, v[0], bits);
    store_eight(to + bits, v[1], bits);
}

/* Nibbles vectorize as they stand. */
NBF_INLINE void unpack_whole(uint8_t *restrict out, const uint8_t *restrict from, int64_t count,
                             const int bits) {
    for (int64_t i = 0; bits == 4 && i < count / 2; i++) {
        out[2 * i] = from[i] & 15;
        out[2 * i + 1] = from[i] >> 4;
    }
    for (int64_t i = 0; bits != 4 && i < count / 16; i++)
        unpack_sixteen(out + 16 * i, from + 2 * i * bits, bits);
}

NBF_INLINE void pack_whole(uint8_t *restrict to, const uint8_t *restrict from, int64_t count,
                           const int bits) {
    for (int64_t i = 0; bits == 4 && i < count / 2; i++)
        to[i] = (uint8_t)((from[2 * i] & 15) | from[2 * i + 1] << 4);
    for (int64_t i = 0; bits != 4 && i < count / 16; i++)
        pack_sixteen(to + 2 * i * bits, from + 16 * i, bits);
}

/* `count` is a multiple of 16. */
NBF_INLINE void convert(uint8_t *to, const uint8_t *from, int64_t count, int bits,
                        void (*const whole)(uint8_t *, const uint8_t *, int64_t, int)) {
    switch (bits) {
    case 1: whole(to, from, count, 1); break;
    case 2: whole(to, from, count, 2); break;
    case 3: whole(to, from, count, 3); break;
    case 4: whole(to, from, count, 4); break;
    case 5: whole(to, from, count, 5); break;
    case 6: whole(to, from, count, 6); break;
    case 7: whole(to, from, count, 7); break;
    default: memcpy(to, from, (size_t)count); break;
    }
}

void nbf_unpack_fields(uint8_t *out, const void *stream, int64_t first, int64_t count, int bits) {
    int64_t i = 0;
    for (; i < count && (first + i) * bits % 8; i++)
        out[i] = (uint8_t)nbf_get_field(stream, first + i, bits);
    const int64_t whole = (count - i) / 16 * 16;
    convert(out + i, (const uint8_t *)stream + (first + i) * bits / 8, whole, bits, unpack_whole);
    for (i += whole; i < count; i++) out[i] = (uint8_t)nbf_get_field(stream, first + i, bits);
}

void nbf_pack_fields(void *stream, int64_t first, const uint8_t *fields, int64_t count, int bits) {
    int64_t i = 0;
    for (; i < count && (first + i) * bits % 8; i++)
        nbf_set_field(stream, first + i, bits, fields[i]);
    const int64_t whole = (count - i) / 16 * 16;
    convert((uint8_t *)stream + (first + i) * bits / 8, fields + i, whole, bits, pack_whole);
    for (i += whole; i < count; i++) nbf_set_field(stream, first + i, bits, fields[i]);
}
