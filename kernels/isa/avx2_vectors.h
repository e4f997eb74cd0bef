/* 256-bit AVX2 vectors. */
#ifndef NBF_AVX2_VECTORS_H
#define NBF_AVX2_VECTORS_H

#include <immintrin.h>

#define LANES 8
#include "kernels/loops/vectors.h"

NBF_INLINE floats fused(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }

NBF_INLINE floats widen_narrow(const uint8_t *from, nbf_type type) {
    if (nbf_bits(type) == 8) {
        int64_t eight;
        memcpy(&eight, from, sizeof eight);
        const __m128i codes = _mm_cvtsi64_si128(eight);
        return to_floats(
            (ints)(type == NBF_I8 ? _mm256_cvtepi8_epi32(codes) : _mm256_cvtepu8_epi32(codes)));
    }
    __m128i halves;
    memcpy(&halves, from, sizeof halves);
    if (type == NBF_F16) return (floats)_mm256_cvtph_ps(halves);
    return (floats)((words)_mm256_cvtepu16_epi32(halves) << 16);
}

NBF_INLINE words spread_nibbles(const uint8_t *from) {
    return (words)splat_word(from) >> (words){0, 4, 8, 12, 16, 20, 24, 28};
}

#endif
