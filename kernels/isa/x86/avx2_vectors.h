/* 256-bit AVX2 vectors. */
#ifndef NBF_AVX2_VECTORS_H
#define NBF_AVX2_VECTORS_H

#include <immintrin.h>

#define LANES 8
#define SHUFFLES_WRAP 1
#include "kernels/loops/vectors.h"

NBF_INLINE floats fused(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }

/* splat_word. On Zen 3, the instruction for integers takes a turn on a vector pipe. */
NBF_INLINE __m256i broadcast_word(const void *from) {
    __m256i all;
    __asm__("vbroadcastss %1, %0" : "=x"(all) : "m"(*(const char(*)[4])from));
    return all;
}

NBF_INLINE floats widen_halves(const uint8_t *from, nbf_type type) {
    const __m128i v = _mm_loadu_si128((const void *)from);
    return type == NBF_F16 ? (floats)_mm256_cvtph_ps(v)
                           : (floats)((words)_mm256_cvtepu16_epi32(v) << 16);
}

NBF_INLINE __m128i load_eight(const uint8_t *from) {
    int64_t eight;
    memcpy(&eight, from, sizeof eight);
    return _mm_cvtsi64_si128(eight);
}

NBF_INLINE ints widen_bytes(const uint8_t *from, nbf_type type) {
    const __m128i v = load_eight(from);
    return (ints)(type == NBF_I8 ? _mm256_cvtepi8_epi32(v) : _mm256_cvtepu8_epi32(v));
}

NBF_INLINE halves extend_bytes(const uint8_t *from) {
    return (halves)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

NBF_INLINE floats convert_halves(halves v, int64_t first) {
    return _mm256_cvtph_ps(first ? _mm256_extracti128_si256((__m256i)v, 1)
                                 : _mm256_castsi256_si128((__m256i)v));
}

NBF_INLINE bytes shuffle_bytes(bytes table, bytes index) {
    return (bytes)_mm256_shuffle_epi8((__m256i)table, (__m256i)index);
}

NBF_INLINE ints pair_up(ints first, ints second) {
    return (ints)_mm256_blend_epi16((__m256i)first, (__m256i)((words)second << 16), 0xaa);
}

NBF_INLINE ints add_pair_products(ints total, ints pair, const int16_t *sums) {
    return total + (ints)_mm256_madd_epi16((__m256i)pair, broadcast_word(sums));
}

NBF_INLINE ints max_ints(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }

NBF_INLINE void zip_floats(floats *out, floats a, floats b) {
    out[0] = (floats)NBF_SHUFFLE((ints)a, (ints)b, 0, 8, 1, 9, 2, 10, 3, 11);
    out[1] = (floats)NBF_SHUFFLE((ints)a, (ints)b, 4, 12, 5, 13, 6, 14, 7, 15);
}

NBF_INLINE bytes join_field(bytes low, bytes high, int shift, uint8_t mask) {
    return join_in_words(low, high, shift, mask);
}

NBF_INLINE words spread_nibbles(const uint8_t *from) {
    return (words)splat_word(from) >> (words){0, 4, 8, 12, 16, 20, 24, 28};
}

NBF_INLINE void store_codes(int8_t *to, ints codes) {
    const __m128i packed = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)codes),
                                           _mm256_extracti128_si256((__m256i)codes, 1));
    const __m128i narrow = _mm_packs_epi16(packed, packed);
    memcpy(to, &narrow, LANES);
}

NBF_INLINE void store_low_halves(uint8_t *to, words v) {
    _mm_storeu_si128((void *)to, _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v),
                                                  _mm256_extracti128_si256((__m256i)v, 1)));
}

/* Joining halves from memory needs no shuffle port. */
NBF_INLINE void load_transposed(words out[4], const uint8_t *const from[LANES], int at) {
    __m256i rows[4], pairs[4];
    NBF_UNROLL
    for (int i = 0; i < 4; i++)
        rows[i] =
            _mm256_loadu2_m128i((const void *)(from[i + 4] + at), (const void *)(from[i] + at));
    NBF_UNROLL
    for (int i = 0; i < 2; i++) {
        pairs[i] = _mm256_unpacklo_epi32(rows[2 * i], rows[2 * i + 1]);
        pairs[i + 2] = _mm256_unpackhi_epi32(rows[2 * i], rows[2 * i + 1]);
    }
    NBF_UNROLL
    for (int i = 0; i < 4; i += 2) {
        out[i] = (words)_mm256_unpacklo_epi64(pairs[i], pairs[i + 1]);
        out[i + 1] = (words)_mm256_unpackhi_epi64(pairs[i], pairs[i + 1]);
    }
}

NBF_INLINE __m256i blend_lane(__m256i a, __m256i b, const int lane) {
    switch (lane) {
    case 1: return _mm256_blend_epi32(a, b, 2);
    case 2: return _mm256_blend_epi32(a, b, 4);
    case 3: return _mm256_blend_epi32(a, b, 8);
    case 4: return _mm256_blend_epi32(a, b, 16);
    case 5: return _mm256_blend_epi32(a, b, 32);
    case 6: return _mm256_blend_epi32(a, b, 64);
    default: return _mm256_blend_epi32(a, b, 128);
    }
}

/* The instruction that gathers takes twice as long on Zen 3. */
NBF_INLINE void look_up_pairs(words out[2], const uint32_t *table, const void *indices) {
    __m256i found[2];
    NBF_UNROLL
    for (int i = 0; i < LANES; i++) {
        uint64_t pair = nbf_get_bits(indices, i, 32);
        __asm__("" : "+r"(pair)); /* one load, since loads are what this waits for */
        NBF_UNROLL
        for (int half = 0; half < 2; half++) {
            const __m256i entry = broadcast_word(table + (half ? pair >> 16 : pair & 0xffff));
            found[half] = i ? blend_lane(found[half], entry, i) : entry;
            NBF_IN_REGISTER(found[half]);
        }
    }
    out[0] = (words)found[0];
    out[1] = (words)found[1];
}

#endif
