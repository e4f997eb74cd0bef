/* AVX2 with FMA and F16C, as on Haswell and Zen. */
#define DOT_VECTORS 2
#define FLOAT_VECTORS 2
#define FLOAT_DEPTH 4
#define NEAR_PREFETCH
#define INT16_PRODUCTS

#include "kernels/isa/x86/avx2_dots.h"
#include "kernels/loops/attention/kernel.h"
#include "kernels/loops/converters.h"
#include "kernels/loops/float_kernels.h"
#include "kernels/loops/integer_kernels.h"

NBF_INLINE floats madd(floats a, floats b, floats c) { return fused(a, b, c); }

NBF_INLINE floats code_at(words codes, int i, nbf_type type, bool flip) {
    return mask_out_code(codes, i, type, flip);
}

NBF_INLINE floats look_up_nibbles(const uint8_t *table, words codes, int i) {
    const ints index = (ints)(codes >> 4 * i);
    return _mm256_blendv_ps(permute(load_floats(table), index),
                            permute(load_floats(table + sizeof(floats)), index),
                            (floats)(codes << (28 - 4 * i)));
}

NBF_INLINE floats gather(const uint8_t *table, ints indices) {
    return _mm256_i32gather_ps((const float *)table, (__m256i)indices, sizeof(float));
}

NBF_INLINE floats splat_activation(const float *x, int k) { return splat(x[k]); }

NBF_INLINE floats permute(floats v, ints index) {
    return _mm256_permutevar8x32_ps(v, (__m256i)index);
}

NBF_INLINE int32_t largest_lane(ints v) {
    v = max_ints(v, NBF_SHUFFLE(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
    v = max_ints(v, NBF_SHUFFLE(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
    return max_ints(v, NBF_SHUFFLE(v, v, 1, 0, 3, 2, 5, 4, 7, 6))[0];
}

NBF_INLINE ints to_codes(floats v) {
    const ints whole = (ints)_mm256_cvtps_epi32(v);
    return (ints)_mm256_min_epi32((__m256i)max_ints(whole, splat_int(-NBF_CODE_LIMIT)),
                                  (__m256i)splat_int(NBF_CODE_LIMIT));
}

NBF_INLINE void store_f16(uint8_t *to, floats v) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

/* With twelve totals in sixteen registers, GCC moves them about and spills some. */
NBF_INLINE floats accumulate(floats total, floats a, floats b) {
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(total) : "x"(a), "x"(b));
    return total;
}

NBF_INLINE bytes repeat_sixteen(const void *from) {
    return (bytes)_mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

NBF_INLINE floats max_floats(floats a, floats b) { return _mm256_max_ps(a, b); }

/* Blends need no shuffle port, so each round takes half of its operands through one. */
NBF_INLINE floats add_across(floats v[LANES]) {
    NBF_UNROLL
    for (int i = 0; i < 4; i++)
        v[i] = _mm256_blend_ps(v[2 * i], v[2 * i + 1], 0xaa) +
               _mm256_permute_ps(_mm256_blend_ps(v[2 * i], v[2 * i + 1], 0x55), 0xb1);
    NBF_UNROLL
    for (int i = 0; i < 2; i++)
        v[i] = _mm256_blend_ps(v[2 * i], v[2 * i + 1], 0xcc) +
               _mm256_shuffle_ps(v[2 * i], v[2 * i + 1], 0x4e);
    return _mm256_blend_ps(v[0], v[1], 0xf0) + _mm256_permute2f128_ps(v[0], v[1], 0x21);
}

NBF_INLINE void transpose(floats v[LANES]) {
    floats pairs[LANES], fours[LANES];
    NBF_UNROLL
    for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(v[i], v[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(v[i], v[i + 1]);
    }
    NBF_UNROLL
    for (int i = 0; i < 4; i++) {
        const floats *from = pairs + i / 2 * 4 + i % 2;
        fours[2 * i] = _mm256_shuffle_ps(from[0], from[2], 0x44);
        fours[2 * i + 1] = _mm256_shuffle_ps(from[0], from[2], 0xee);
    }
    NBF_UNROLL
    for (int i = 0; i < 4; i++) {
        v[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}

NBF_INLINE shorts extend_to_shorts(const uint8_t *from) {
    return (shorts)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

NBF_INLINE shorts split_nibbles(const uint8_t *from, int v) {
    const __m256i both = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from));
    return v ? (shorts)_mm256_srli_epi16(both, 4) : (shorts)both & 15;
}

NBF_INLINE ints short_products(shorts a, shorts b) {
    return (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

NBF_INLINE ints add_short_products(ints total, shorts a, shorts b) {
    ints products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+x"(total), "=&x"(products)
            : "x"(a), "x"(b));
    return total;
}

NBF_INLINE void zip_shorts(ints out[2], shorts a, shorts b) {
    out[0] = (ints)_mm256_unpacklo_epi16((__m256i)a, (__m256i)b);
    out[1] = (ints)_mm256_unpackhi_epi16((__m256i)a, (__m256i)b);
}

NBF_INLINE void order_zipped(ints v[2]) {
    const ints low = v[0], high = v[1];
    v[0] = NBF_SHUFFLE(low, high, 0, 1, 2, 3, 8, 9, 10, 11);
    v[1] = NBF_SHUFFLE(low, high, 4, 5, 6, 7, 12, 13, 14, 15);
}

static const nbf_kernel list[] = {ONE_ROW_KERNELS, INTEGER_KERNELS(0), FLOAT_KERNELS, {0}};

const nbf_kernels nbf_kernels_avx2 = {.isa = NBF_ISA_AVX2,
                                      .needs = NBF_CPU_AVX2,
                                      .base = &nbf_kernels_scalar,
                                      .converters = &converters,
                                      .list = list,
                                      .attention = &attention,
                                      .gguf = &nbf_gguf_avx2};
