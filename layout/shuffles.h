/* Transposes of small squares in registers. */
#ifndef NBF_SHUFFLES_H
#define NBF_SHUFFLES_H

#include "base/errors.h"

/* 16-byte vectors, which every target has without extra flags. */
typedef uint8_t u8x16 __attribute__((vector_size(16)));
typedef uint16_t u16x8 __attribute__((vector_size(16)));
typedef uint32_t u32x4 __attribute__((vector_size(16)));

NBF_INLINE u8x16 load(const uint8_t *from) {
    u8x16 v;
    memcpy(&v, from, sizeof v);
    return v;
}

NBF_INLINE void store(uint8_t *to, u8x16 v) { memcpy(to, &v, sizeof v); }

/* Interleaves the elements of a and b into two vectors. */
NBF_INLINE void zip(u8x16 *out, u8x16 a, u8x16 b, const int bits) {
    if (bits == 32) {
        out[0] = (u8x16)NBF_SHUFFLE((u32x4)a, (u32x4)b, 0, 4, 1, 5);
        out[1] = (u8x16)NBF_SHUFFLE((u32x4)a, (u32x4)b, 2, 6, 3, 7);
    } else if (bits == 16) {
        out[0] = (u8x16)NBF_SHUFFLE((u16x8)a, (u16x8)b, 0, 8, 1, 9, 2, 10, 3, 11);
        out[1] = (u8x16)NBF_SHUFFLE((u16x8)a, (u16x8)b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else {
        out[0] = NBF_SHUFFLE(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        out[1] = NBF_SHUFFLE(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
}

/* Transposes a square of vectors: log2(side) perfect shuffles do it. */
NBF_INLINE void transpose_vectors(u8x16 *v, const int bits) {
    const int side = 128 / bits, rounds = bits == 32 ? 2 : bits == 16 ? 3 : 4;
    NBF_UNROLL
    for (int round = 0; round < rounds; round++) {
        u8x16 next[16];
        NBF_UNROLL
        for (int i = 0; i < side / 2; i++) zip(&next[2 * i], v[i], v[i + side / 2], bits);
        NBF_UNROLL
        for (int i = 0; i < side; i++) v[i] = next[i];
    }
}

NBF_INLINE void store_transposed(uint8_t *to, int64_t stride, u8x16 *v, const int bits) {
    transpose_vectors(v, bits);
    NBF_UNROLL
    for (int i = 0; i < 128 / bits; i++) store(to + i * stride, v[i]);
}

/* Bytes with a's even or odd nibbles low and b's high. */
NBF_INLINE u8x16 join_nibbles(u16x8 a, u16x8 b, const bool odd) {
    return (u8x16)(((odd ? a >> 4 : a) & 0x0f0f) | ((odd ? b : b << 4) & 0xf0f0));
}

/* A square whose rows are 16 bytes. Strides count bytes. */
NBF_INLINE void transpose_square(uint8_t *to, int64_t to_stride, const uint8_t *from,
                                 int64_t from_stride, const int bits) {
    u8x16 v[16];
    if (bits != 4) {
        NBF_UNROLL
        for (int i = 0; i < 128 / bits; i++) v[i] = load(from + i * from_stride);
        store_transposed(to, to_stride, v, bits);
        return;
    }
    /* Two rows make one row of bytes for the even columns and one for the odd columns. */
    NBF_UNROLL
    for (int odd = 0; odd < 2; odd++) {
        NBF_UNROLL
        for (int i = 0; i < 16; i++) {
            const u16x8 a = (u16x8)load(from + 2 * i * from_stride);
            const u16x8 b = (u16x8)load(from + (2 * i + 1) * from_stride);
            v[i] = join_nibbles(a, b, odd);
        }
        store_transposed(to + odd * to_stride, 2 * to_stride, v, 8);
    }
}

#endif
