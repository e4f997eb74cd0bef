/* AVX2 with FMA and F16C, as on Haswell and Zen. */
#include "kernels/isa/avx2_vectors.h"

enum { DOT_VECTORS = 1, FLOAT_VECTORS = 2, FLOAT_DEPTH = 4 };

#include "kernels/loops/direct.h"
#include "kernels/loops/floating.h"
#include "kernels/loops/integer.h"
#include "kernels/loops/quantize.h"

NBF_INLINE void arrange(chunk_codes *w, dot_form form) {
    (void)w;
    (void)form;
}

NBF_INLINE ints add_pairs(__m256i shorts) {
    return (ints)_mm256_madd_epi16(shorts, _mm256_set1_epi16(1));
}

/* A pair of products is at most 2 * 15 * 127 = 3810, so eight pairs add up in int16. */
NBF_INLINE ints dot_nibbles(const ints *w, const nbf_pair *x, int slot, const int quads) {
    __m256i shorts = _mm256_setzero_si256();
    NBF_UNROLL
    for (int q = 0; q < quads; q++)
        shorts = _mm256_add_epi16(
            shorts, _mm256_maddubs_epi16((__m256i)w[q], (__m256i)splat_word(quad_of(x, slot, q))));
    return add_pairs(shorts) + splat_int(x->start4[slot]);
}

/* The weight's sign moves to the activation, which is never -128. Then a pair of products is at
 * most 2 * 128 * 127, and maddubs does not saturate. */
NBF_INLINE ints dot_bytes(const ints *w, const nbf_pair *x, int slot, const int quads) {
    ints dot = {0};
    NBF_UNROLL
    for (int q = 0; q < quads; q++) {
        const __m256i codes =
            _mm256_sign_epi8((__m256i)splat_word(quad_of(x, slot, q)), (__m256i)w[q]);
        dot += add_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)w[q]), codes));
    }
    return dot;
}

NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_pair *x,
                          dot_form form, int slots) {
    NBF_UNROLL
    for (int slot = 0; slot < slots; slot++)
        dot[slot][0] = form.bits == 4 ? dot_nibbles(w->quad[0], x, slot, form.quads)
                                      : dot_bytes(w->quad[0], x, slot, form.quads);
}

NBF_INLINE floats madd(floats a, floats b, floats c) { return fused(a, b, c); }

NBF_INLINE floats code_at(words codes, int i, nbf_type type, bool flip) {
    return mask_out_code(codes, i, type, flip);
}

NBF_INLINE floats splat_activation(const float *x, int k) { return splat(x[k]); }

NBF_INLINE void zip_floats(floats *out, floats a, floats b) {
    out[0] = (floats)NBF_SHUFFLE((ints)a, (ints)b, 0, 8, 1, 9, 2, 10, 3, 11);
    out[1] = (floats)NBF_SHUFFLE((ints)a, (ints)b, 4, 12, 5, 13, 6, 14, 7, 15);
}

NBF_INLINE floats permute(floats v, ints index) {
    return _mm256_permutevar8x32_ps(v, (__m256i)index);
}

NBF_INLINE ints max_ints(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }

NBF_INLINE int32_t largest_lane(ints v) {
    v = max_ints(v, NBF_SHUFFLE(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
    v = max_ints(v, NBF_SHUFFLE(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
    return max_ints(v, NBF_SHUFFLE(v, v, 1, 0, 3, 2, 5, 4, 7, 6))[0];
}

NBF_INLINE int32_t sum_of_lanes(ints v) {
    v += NBF_SHUFFLE(v, v, 4, 5, 6, 7, 0, 1, 2, 3);
    v += NBF_SHUFFLE(v, v, 2, 3, 0, 1, 6, 7, 4, 5);
    return (v + NBF_SHUFFLE(v, v, 1, 0, 3, 2, 5, 4, 7, 6))[0];
}

NBF_INLINE ints to_codes(floats v) {
    const ints whole = (ints)_mm256_cvtps_epi32(v);
    return (ints)_mm256_min_epi32((__m256i)max_ints(whole, splat_int(-NBF_CODE_LIMIT)),
                                  (__m256i)splat_int(NBF_CODE_LIMIT));
}

NBF_INLINE void store_codes(int8_t *to, ints codes) {
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)codes),
                                           _mm256_extracti128_si256((__m256i)codes, 1));
    const __m128i narrow = _mm_packs_epi16(shorts, shorts);
    memcpy(to, &narrow, LANES);
}

static const nbf_kernel list[] = {INTEGER_KERNELS, FLOAT_KERNELS, DIRECT_KERNELS, {0}};

const nbf_kernels nbf_kernels_avx2 = {.isa = NBF_ISA_AVX2,
                                      .needs = NBF_CPU_AVX2,
                                      .base = &nbf_kernels_scalar,
                                      .quantize = quantize,
                                      .quantize_super = quantize_super,
                                      .list = list};
