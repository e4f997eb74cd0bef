/* Dot products of bytes without VNNI. */
#ifndef NBF_AVX2_DOTS_H
#define NBF_AVX2_DOTS_H

#define DOT_VECTORS 1
#define PRODUCTS PAIRED_PRODUCTS
#define OWN_SCALED_DOTS

#include "kernels/isa/x86/avx2_vectors.h"
#include "kernels/loops/dots.h"

/* The products of one quad, added in pairs. With whole bytes, the weight's sign moves to the
 * activation, which is never -128. Then a pair is at most 2 * 128 * 127, and does not saturate. */
NBF_INLINE __m256i multiply_quad(ints w, const int8_t *x, const int width) {
    const __m256i codes = (__m256i)w, activations = (__m256i)splat_word(x);
    if (width < 8) return _mm256_maddubs_epi16(codes, activations);
    return _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(activations, codes));
}

NBF_INLINE __m256i in_order(__m256i sum) {
    NBF_IN_REGISTER(sum);
    return sum;
}

NBF_INLINE __m256i add_quads(__m256i pairs, const ints *w, const nbf_octets *x, int slot,
                             const int first, const int end, const int width) {
    NBF_UNROLL
    for (int q = first; q < end; q++)
        pairs = in_order(_mm256_add_epi16(pairs, multiply_quad(w[q], quad_of(x, slot, q), width)));
    return pairs;
}

/* `total` plus a dot product times `factors`, which are 16 bits each. Pairs add up in int16 for as
 * long as they fit: eight of 2 * 15 * 127 do, and half as many for each further bit. */
NBF_INLINE ints add_dot(ints total, const ints *w, const nbf_octets *x, int slot, __m256i factors,
                        const dot_variant variant) {
    const int together = (int)nbf_min(variant.quads, nbf_max(1, 128 >> variant.width));
    NBF_UNROLL
    for (int first = 0; first < variant.quads; first += together) {
        const __m256i pairs = add_quads(
            multiply_quad(w[variant.first + first], quad_of(x, slot, first), variant.width),
            w + variant.first, x, slot, first + 1, first + together, variant.width);
        total = (ints)in_order(_mm256_add_epi32((__m256i)total, _mm256_madd_epi16(pairs, factors)));
    }
    return total;
}

NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_octets *x,
                          const int32_t *compensation, dot_variant variant, int slots) {
    x = nbf_afresh(x);
    NBF_UNROLL
    for (int slot = 0; slot < slots; slot++)
        dot[slot][0] = add_dot(splat_int(variant.compensated ? compensation[slot] : 0), w->quad[0],
                               x, slot, _mm256_set1_epi16(1), variant);
}

/* Widening the pairs is a multiplication anyway, so the scale comes free. */
NBF_INLINE void add_scaled_dots(ints total[2][DOT_VECTORS], const chunk_codes *w,
                                const nbf_octets *x, const int32_t *compensation, const ints *scale,
                                dot_variant variant, int slots) {
    x = nbf_afresh(x);
    const __m256i factors = (__m256i)scale[0];
    NBF_UNROLL
    for (int slot = 0; slot < slots; slot++) {
        if (!variant.compensated) {
            total[slot][0] = add_dot(total[slot][0], w->quad[0], x, slot, factors, variant);
            continue;
        }
        /* The sums may wrap on the way. They end as eight products of at most 32 * 127. */
        const __m256i pairs =
            add_quads((__m256i)splat_word(compensation + slot), w->quad[0] + variant.first, x, slot,
                      0, variant.quads, variant.width);
        total[slot][0] += (ints)_mm256_madd_epi16(pairs, factors);
    }
}

#endif
