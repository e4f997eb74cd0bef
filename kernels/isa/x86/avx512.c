/* AVX-512 with VNNI: a vector is a whole panel. */
#include <immintrin.h>

#define LANES 16
#define DOT_VECTORS 2
#define FLOAT_VECTORS 2
#define FLOAT_DEPTH 8
#define INT16_PRODUCTS
#define BF16_PRODUCTS

#include "kernels/isa/x86/vnni.h"
#include "kernels/loops/attention/kernel.h"
#include "kernels/loops/bf16.h"
#include "kernels/loops/converters.h"
#include "kernels/loops/float_kernels.h"

NBF_INLINE floats fused(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
NBF_INLINE floats madd(floats a, floats b, floats c) { return fused(a, b, c); }

NBF_INLINE ints dpbusd(ints dot, ints unsigned_bytes, ints signed_bytes) {
    return (ints)_mm512_dpbusd_epi32((__m512i)dot, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

NBF_INLINE ints pair_up(ints first, ints second) {
    return (first & 0xffff) | (ints)((words)second << 16);
}

NBF_INLINE ints add_pair_products(ints total, ints pair, const int16_t *sums) {
    return (ints)_mm512_dpwssd_epi32((__m512i)total, (__m512i)pair, (__m512i)splat_word(sums));
}

NBF_INLINE floats widen_halves(const uint8_t *from, nbf_type type) {
    const __m256i v = _mm256_loadu_si256((const void *)from);
    return type == NBF_F16 ? (floats)_mm512_cvtph_ps(v)
                           : (floats)((words)_mm512_cvtepu16_epi32(v) << 16);
}

NBF_INLINE ints widen_bytes(const uint8_t *from, nbf_type type) {
    const __m128i v = _mm_loadu_si128((const void *)from);
    return (ints)(type == NBF_I8 ? _mm512_cvtepi8_epi32(v) : _mm512_cvtepu8_epi32(v));
}

NBF_INLINE halves extend_bytes(const uint8_t *from) {
    return (halves)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

NBF_INLINE floats convert_halves(halves v, int64_t first) {
    (void)first;
    return _mm512_cvtph_ps((__m256i)v);
}

NBF_INLINE bytes shuffle_bytes(bytes table, bytes index) {
    return (bytes)_mm512_shuffle_epi8((__m512i)table, (__m512i)index);
}

NBF_INLINE bytes join_field(bytes low, bytes high, int shift, uint8_t mask) {
    return join_in_words(low, high, shift, mask);
}

NBF_INLINE words spread_nibbles(const uint8_t *from) {
    const __m512i both =
        _mm512_mask_blend_epi32(0xff00, (__m512i)splat_word(from), (__m512i)splat_word(from + 4));
    return (words)both >> (words){0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28};
}

/* A permute looks at the low four bits of each lane, so it is a table of the 16 codes. */
NBF_INLINE floats code_at(words codes, int i, nbf_type type, bool flip) {
    if (nbf_bits(type) == 8) return mask_out_code(codes, i, type, flip);
    const words fields = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return _mm512_permutexvar_ps((__m512i)(codes >> 4 * i), mask_out_code(fields, 0, type, flip));
}

NBF_INLINE floats look_up_nibbles(const uint8_t *table, words codes, int i) {
    return permute(load_floats(table), (ints)(codes >> 4 * i));
}

NBF_INLINE floats gather(const uint8_t *table, ints indices) {
    return _mm512_i32gather_ps((__m512i)indices, table, sizeof(float));
}

NBF_INLINE floats splat_activation(const float *x, int k) { return splat(x[k]); }

NBF_INLINE void zip_floats(floats *out, floats a, floats b) {
    out[0] = (floats)NBF_SHUFFLE((ints)a, (ints)b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22,
                                 7, 23);
    out[1] = (floats)NBF_SHUFFLE((ints)a, (ints)b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
                                 30, 15, 31);
}

NBF_INLINE floats permute(floats v, ints index) { return _mm512_permutexvar_ps((__m512i)index, v); }

NBF_INLINE ints max_ints(ints a, ints b) { return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
NBF_INLINE int32_t largest_lane(ints v) { return _mm512_reduce_max_epi32((__m512i)v); }

NBF_INLINE ints to_codes(floats v) {
    const ints raised = max_ints((ints)_mm512_cvtps_epi32(v), splat_int(-NBF_CODE_LIMIT));
    return (ints)_mm512_min_epi32((__m512i)raised, (__m512i)splat_int(NBF_CODE_LIMIT));
}

NBF_INLINE void store_codes(int8_t *to, ints codes) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)codes));
}

NBF_INLINE void store_low_halves(uint8_t *to, words v) {
    _mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16((__m512i)v));
}

NBF_INLINE void store_f16(uint8_t *to, floats v) {
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

NBF_INLINE floats accumulate(floats total, floats a, floats b) { return madd(a, b, total); }

NBF_INLINE bytes repeat_sixteen(const void *from) {
    return (bytes)_mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

NBF_INLINE floats max_floats(floats a, floats b) { return _mm512_max_ps(a, b); }
NBF_INLINE floats add_across(floats v[LANES]) { return add_across_by_zips(v); }
NBF_INLINE void transpose(floats v[LANES]) { transpose_by_zips(v); }

NBF_INLINE shorts extend_to_shorts(const uint8_t *from) {
    return (shorts)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)from));
}

NBF_INLINE shorts split_nibbles(const uint8_t *from, int v) {
    (void)v;
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from));
    const words shifts = {0, 0, 0, 0, 0, 0, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4};
    return (shorts)((words)_mm512_cvtepi8_epi16(twice) >> shifts) & 15;
}

NBF_INLINE ints short_products(shorts a, shorts b) {
    return (ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

NBF_INLINE ints add_short_products(ints total, shorts a, shorts b) {
    return (ints)_mm512_dpwssd_epi32((__m512i)total, (__m512i)a, (__m512i)b);
}

NBF_INLINE void zip_shorts(ints out[2], shorts a, shorts b) {
    out[0] = (ints)_mm512_unpacklo_epi16((__m512i)a, (__m512i)b);
    out[1] = (ints)_mm512_unpackhi_epi16((__m512i)a, (__m512i)b);
}

NBF_INLINE void order_zipped(ints v[2]) {
    const ints low = v[0], high = v[1];
    v[0] = NBF_SHUFFLE(low, high, 0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23);
    v[1] = NBF_SHUFFLE(low, high, 8, 9, 10, 11, 24, 25, 26, 27, 12, 13, 14, 15, 28, 29, 30, 31);
}

NBF_INLINE floats add_bf16_products(floats total, words w, const float *x, int k) {
    return _mm512_dpbf16_ps(total, (__m512bh)w, (__m512bh)splat_word(x + k));
}

static const nbf_kernel list[] = {
    ONE_ROW_KERNELS, INTEGER_KERNELS(0), BF16_KERNEL, FLOAT_KERNELS, {0}};

const nbf_kernels nbf_kernels_avx512 = {.isa = NBF_ISA_AVX512,
                                        .needs = NBF_CPU_AVX2 | NBF_CPU_AVX512,
                                        .base = &nbf_kernels_avx2,
                                        .converters = &converters,
                                        .list = list,
                                        .attention = &attention};
