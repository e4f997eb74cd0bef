/* Dot products of bytes without VNNI. */
#ifndef NBF_AVX2_DOTS_H
#define NBF_AVX2_DOTS_H

#define PRODUCTS PAIRED_PRODUCTS
#define OWN_SCALED_DOTS

#include "kernels/isa/x86/avx2_vectors.h"
#include "kernels/loops/dots.h"

/* The products of one quad, added in pairs. With whole bytes, the weight's sign moves to the
 * activation, which is never -128. Then a pair is at most 2 * 128 * 127, and does not saturate. */
NBF_INLINE __m256i multiply_quad(ints w, __m256i x, const int width) {
    const __m256i codes = (__m256i)w;
    if (width < 8) return _mm256_maddubs_epi16(codes, x);
    return _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes));
}

/* In assembly, or GCC would put the sums off until it had made, and spilled, all their terms. */
NBF_INLINE __m256i add_pairs(__m256i a, __m256i b) {
    __m256i sum;
    __asm__("vpaddw %2, %1, %0" : "=x"(sum) : "x"(a), "x"(b));
    return sum;
}

NBF_INLINE ints add_widened(ints total, __m256i pairs, ints factors) {
    ints sum;
    __asm__("vpaddd %2, %1, %0"
            : "=x"(sum)
            : "x"(_mm256_madd_epi16(pairs, (__m256i)factors)), "xm"(total));
    return sum;
}

/* Adds a slot's dot products times `factors`, which are 16 bits each, to `total`. Pairs add up in
 * int16 for as long as they fit: eight of 2 * 15 * 127 do, and half as many for each further bit.
 * All do if they begin at a compensation, though they may wrap on the way. */
NBF_INLINE void add_dots(ints *total, const chunk_codes *w, const nbf_octets *x, int slot,
                         const int32_t *compensation, const ints *factors,
                         const dot_variant variant) {
    const int together = variant.compensated
                             ? variant.quads
                             : (int)nbf_min(variant.quads, nbf_max(1, 128 >> variant.width));
    __m256i pairs[DOT_VECTORS];
    NBF_UNROLL
    for (int q = 0; q < variant.quads; q++) {
        const __m256i activations = broadcast_word(quad_of(x, slot, q));
        NBF_UNROLL
        for (int v = 0; v < DOT_VECTORS; v++) {
            const __m256i products =
                multiply_quad(w->quad[v][variant.first + q], activations, variant.width);
            pairs[v] = q % together ? add_pairs(pairs[v], products)
                       : variant.compensated
                           ? add_pairs(products, broadcast_word(compensation + slot))
                           : products;
            if ((q + 1) % together == 0) total[v] = add_widened(total[v], pairs[v], factors[v]);
        }
    }
}

NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_octets *x,
                          const int32_t *compensation, dot_variant variant, int slots) {
    const ints ones[] = {splat_int(0x10001), splat_int(0x10001)};
    x = nbf_afresh(x);
    NBF_UNROLL
    for (int slot = 0; slot < slots; slot++) {
        NBF_UNROLL
        for (int v = 0; v < DOT_VECTORS; v++)
            dot[slot][v] = splat_int(variant.compensated ? compensation[slot] : 0);
        add_dots(dot[slot], w, x, slot, NULL, ones,
                 (dot_variant){variant.width, variant.first, variant.quads, false});
    }
}

/* Widening the pairs is a multiplication anyway, so the scale comes free. */
NBF_INLINE void add_scaled_dots(ints *totals, const chunk_codes *w, const nbf_octets *x,
                                const int32_t *compensation, const ints *scale, dot_variant variant,
                                int slots) {
    if (slots == 1) x = nbf_afresh(x);
    NBF_UNROLL
    for (int slot = 0; slot < slots; slot++)
        add_dots(totals + slot * TILE_VECTORS, w, x, slot, compensation, scale, variant);
}

/* Of the 16 bytes at `entries`, each lane gets its own entry low, and that `apart` bytes on high.
 */
NBF_INLINE ints spread_entries(const uint8_t *entries, unsigned lane, const uint32_t apart,
                               const nbf_type type) {
    const words lanes = (words){0, 1, 2, 3, 4, 5, 6, 7} + lane;
    const words places = (nbf_bits(type) == 4 ? lanes / 2 : lanes) * 0x10001 + (apart << 16);
    const shorts pairs = (shorts)shuffle_bytes(
        (bytes)_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)entries)),
        (bytes)(type == NBF_I8 ? places << 8 : places | 0x80008000));
    if (type == NBF_U4) return (ints)((words)pairs >> lanes % 2 * 4 & 0xf000f);
    return (ints)(type == NBF_I8 ? pairs >> 8 : pairs);
}

/* The second level follows a super-block's nibbles, so 16 bytes can be read. */
NBF_INLINE ints load_dot_scales(const uint8_t *entries, unsigned lane, nbf_type type) {
    return spread_entries(entries, lane, 0, type);
}

NBF_INLINE ints load_entry_pairs(const uint8_t *entries, unsigned lane, nbf_type type) {
    if (type == NBF_U4) return spread_entries(entries, lane, NBF_PANEL / 2, type);
    const __m128i pairs =
        _mm_unpacklo_epi8(load_eight(entries + lane), load_eight(entries + NBF_PANEL + lane));
    return (ints)(type == NBF_I8 ? _mm256_cvtepi8_epi16(pairs) : _mm256_cvtepu8_epi16(pairs));
}

#endif
