/* 128-bit vectors, on NEON itself or, with NBF_THROUGH_SIMDE, on any CPU. */
#ifndef NBF_NEON_VECTORS_H
#define NBF_NEON_VECTORS_H

#ifdef NBF_THROUGH_SIMDE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/arm/neon.h>
#else
#include <arm_neon.h>
#endif

#define LANES 4
#define SHUFFLES_WRAP 0
#include "base/floats.h"
#include "kernels/loops/vectors.h"

NBF_INLINE words into_high_halves(uint16x4_t v) { return (words)vmovl_u16(v) << 16; }

#ifdef NBF_THROUGH_SIMDE
/* SIMDe's own FMA rounds twice on some targets. */
static NBF_NOINLINE floats fmaf_lanes(floats a, floats b, floats c) {
    for (int i = 0; i < LANES; i++) c[i] = nbf_fma(a[i], b[i], c[i]);
    return c;
}

NBF_INLINE floats fused(floats a, floats b, floats c) { return fmaf_lanes(a, b, c); }

NBF_INLINE bytes join_field(bytes low, bytes high, int shift, uint8_t mask) {
    return join_in_words(low, high, shift, mask);
}

/* SIMDe converts halves one at a time, with branches. */
NBF_INLINE floats from_f16(uint16x4_t v) {
    const words top = into_high_halves(v);
    const words magnitude = (top & 0x7fff0000) >> 3;
    const words special = (words)((ints)magnitude >= 0x0f800000) & 0x7f800000;
    return (floats)((words)((floats)magnitude * 0x1p112f) | special | (top & 0x80000000));
}
#else
NBF_INLINE floats fused(floats a, floats b, floats c) {
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

NBF_INLINE floats from_f16(uint16x4_t v) { return (floats)vcvt_f32_f16(vreinterpret_f16_u16(v)); }

/* The shift must be a literal. Fields straddle two lines after 1 to 6 bits. */
NBF_INLINE bytes join_field(bytes low, bytes high, int shift, uint8_t mask) {
    const uint8x16_t a = (uint8x16_t)low, b = (uint8x16_t)high;
    switch (shift) {
    case 1: return (bytes)vsliq_n_u8(a, b, 1) & mask;
    case 2: return (bytes)vsliq_n_u8(a, b, 2) & mask;
    case 3: return (bytes)vsliq_n_u8(a, b, 3) & mask;
    case 4: return (bytes)vsliq_n_u8(a, b, 4) & mask;
    case 5: return (bytes)vsliq_n_u8(a, b, 5) & mask;
    default: return (bytes)vsliq_n_u8(a, b, 6) & mask;
    }
}
#endif

NBF_INLINE ints max_ints(ints a, ints b) { return (ints)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }

NBF_INLINE void zip_floats(floats *out, floats a, floats b) {
    out[0] = (floats)NBF_SHUFFLE((ints)a, (ints)b, 0, 4, 1, 5);
    out[1] = (floats)NBF_SHUFFLE((ints)a, (ints)b, 2, 6, 3, 7);
}

NBF_INLINE floats widen_halves(const uint8_t *from, nbf_type type) {
    const uint16x4_t v = vreinterpret_u16_u8(vld1_u8(from));
    return type == NBF_F16 ? from_f16(v) : (floats)into_high_halves(v);
}

NBF_INLINE ints widen_bytes(const uint8_t *from, nbf_type type) {
    const words top = (words)splat_word(from) << (words){24, 16, 8, 0};
    return type == NBF_I8 ? (ints)top >> 24 : (ints)(top >> 24);
}

NBF_INLINE halves extend_bytes(const uint8_t *from) {
    return (halves)vmovl_s8(vld1_s8((const int8_t *)from));
}

NBF_INLINE floats convert_halves(halves v, int64_t first) {
    return from_f16(first ? vget_high_u16((uint16x8_t)v) : vget_low_u16((uint16x8_t)v));
}

NBF_INLINE bytes shuffle_bytes(bytes table, bytes index) {
    return (bytes)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)index);
}

NBF_INLINE ints pair_up(ints first, ints second) {
    return (ints)vuzp1q_s16((int16x8_t)first, (int16x8_t)second);
}

NBF_INLINE ints add_pair_products(ints total, ints pair, const int16_t *sums) {
    const int16x8_t both = (int16x8_t)pair;
    const int32x4_t first = vmlal_s16((int32x4_t)total, vget_low_s16(both), vdup_n_s16(sums[0]));
    return (ints)vmlal_s16(first, vget_high_s16(both), vdup_n_s16(sums[1]));
}

NBF_INLINE words spread_nibbles(const uint8_t *from) {
    return (words)splat_int((int32_t)nbf_get_bits(from, 0, 16)) >> (words){0, 4, 8, 12};
}

NBF_INLINE void store_codes(int8_t *to, ints codes) {
    const uint8x16_t low_bytes = {0, 4, 8, 12};
    const int8x16_t narrow = vqtbl1q_s8((int8x16_t)codes, low_bytes);
    memcpy(to, &narrow, LANES);
}

NBF_INLINE void store_low_halves(uint8_t *to, words v) {
    vst1_u8(to, vreinterpret_u8_u16(vmovn_u32((uint32x4_t)v)));
}

NBF_INLINE void load_transposed(words out[4], const uint8_t *const from[LANES], int at) {
    floats rows[4];
    NBF_UNROLL
    for (int i = 0; i < 4; i++) rows[i] = load_floats(from[i] + at);
    transpose_by_zips(rows);
    NBF_UNROLL
    for (int i = 0; i < 4; i++) out[i] = (words)rows[i];
}

NBF_INLINE void look_up_pairs(words out[2], const uint32_t *table, const void *indices) {
    NBF_UNROLL
    for (int half = 0; half < 2; half++)
        out[half] = (words){
            table[nbf_get_bits(indices, half, 16)], table[nbf_get_bits(indices, 2 + half, 16)],
            table[nbf_get_bits(indices, 4 + half, 16)], table[nbf_get_bits(indices, 6 + half, 16)]};
}

#endif
