/* The plain NEON kernels, which neon.c and portable.c compile. */
#ifndef NBF_NEON_H
#define NBF_NEON_H

#define DOT_VECTORS 2
#define FLOAT_VECTORS 2
#define FLOAT_DEPTH 8
#define PRODUCTS SIGNED_PRODUCTS

#include "kernels/isa/arm/neon_vectors.h"
#include "kernels/loops/attention/kernel.h"
#include "kernels/loops/converters.h"
#include "kernels/loops/float_kernels.h"
#include "kernels/loops/integer_kernels.h"

/* The products of `count` quads, added in int16: a half for each two features. */
NBF_INLINE int16x8x2_t multiply_quads(const ints *w, const nbf_octets *x, int slot, const int first,
                                      const int count) {
    int16x8x2_t sum = {0};
    NBF_UNROLL
    for (int q = first; q < first + count; q++) {
        const int8x16_t a = (int8x16_t)w[q], b = (int8x16_t)splat_word(quad_of(x, slot, q));
        sum.val[0] = q == first ? vmull_s8(vget_low_s8(a), vget_low_s8(b))
                                : vmlal_s8(sum.val[0], vget_low_s8(a), vget_low_s8(b));
        sum.val[1] = q == first ? vmull_high_s8(a, b) : vmlal_high_s8(sum.val[1], a, b);
    }
    return sum;
}

/* 16 products of at most 15 * 127 fit in int16, half as many for each further bit, and two of
 * 128 * 127. */
NBF_INLINE ints add_dot(ints start, const ints *w, const nbf_octets *x, int slot,
                        const dot_variant variant) {
    const int together = (int)nbf_min(variant.quads, nbf_max(2, 256 >> variant.width));
    if (2 * variant.quads <= 256 >> variant.width) {
        const int16x8x2_t sum = multiply_quads(w, x, slot, 0, variant.quads);
        return (ints)vpadalq_s16((int32x4_t)start, vpaddq_s16(sum.val[0], sum.val[1]));
    }
    int32x4_t low = vdupq_n_s32(0), high = low;
    NBF_UNROLL
    for (int q = 0; q < variant.quads; q += together) {
        const int16x8x2_t sum = multiply_quads(w, x, slot, q, together);
        low = vpadalq_s16(low, sum.val[0]);
        high = vpadalq_s16(high, sum.val[1]);
    }
    return start + (ints)vpaddq_s32(low, high);
}

NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_octets *x,
                          const int32_t *compensation, dot_variant variant, int slots) {
    NBF_UNROLL
    for (int slot = 0; slot < slots; slot++) {
        NBF_UNROLL
        for (int v = 0; v < DOT_VECTORS; v++)
            dot[slot][v] = add_dot(splat_int(variant.compensated ? compensation[slot] : 0),
                                   w->quad[v] + variant.first, x, slot, variant);
    }
}

NBF_INLINE floats gather(const uint8_t *table, ints indices) {
    words found;
    NBF_UNROLL
    for (int lane = 0; lane < LANES; lane++) found[lane] = nbf_get_bits(table, indices[lane], 32);
    return (floats)found;
}

NBF_INLINE floats madd(floats a, floats b, floats c) {
#if defined(NBF_THROUGH_SIMDE) && !defined(__FP_FAST_FMAF)
    return a * b + c;
#else
    return fused(a, b, c);
#endif
}

#ifdef NBF_THROUGH_SIMDE
NBF_INLINE floats code_at(words codes, int i, nbf_type type, bool flip) {
    return mask_out_code(codes, i, type, flip);
}

NBF_INLINE floats look_up_nibbles(const uint8_t *table, words codes, int i) {
    return gather(table, (ints)(codes >> 4 * i & 15));
}
#else
/* The nibbles that share i's place in their byte. */
NBF_INLINE uint8x16_t nibbles_like(words codes, int i) {
    return (uint8x16_t)(i % 2 ? (bytes)codes >> 4 : (bytes)codes & 15);
}

/* From two bytes for each of those nibbles to the halves for nibble i, and for that 4 away. */
NBF_INLINE uint16x8_t join_bytes(uint8x16_t low, uint8x16_t high, int i) {
    return (uint16x8_t)(i / 2 % 2 ? vtrn2q_u8(low, high) : vtrn1q_u8(low, high));
}

/* A table for each byte of the floats serves 16 codes at once. */
NBF_INLINE floats look_up_nibbles(const uint8_t *table, words codes, int i) {
    const uint8x16x4_t by_byte = vld4q_u8(table);
    const uint8x16_t fields = nibbles_like(codes, i);
    const uint16x8_t low =
        join_bytes(vqtbl1q_u8(by_byte.val[0], fields), vqtbl1q_u8(by_byte.val[1], fields), i);
    const uint16x8_t high =
        join_bytes(vqtbl1q_u8(by_byte.val[2], fields), vqtbl1q_u8(by_byte.val[3], fields), i);
    return (floats)(i < 4 ? vtrn1q_u16(low, high) : vtrn2q_u16(low, high));
}

/* A 4-bit code is exact in bf16, so two tables give its two bytes, for 16 codes at once. */
NBF_INLINE floats code_at(words codes, int i, nbf_type type, bool flip) {
    if (nbf_bits(type) == 8) return mask_out_code(codes, i, type, flip);
    uint8x16_t low_table = {0}, high_table = {0};
    NBF_UNROLL
    for (int field = 0; field < 16; field++) {
        const uint32_t bits =
            nbf_float_bits((float)((flip ? field ^ 8 : field) - (type == NBF_I4 ? 8 : 0)));
        low_table[field] = (uint8_t)(bits >> 16);
        high_table[field] = (uint8_t)(bits >> 24);
    }
    const uint8x16_t fields = nibbles_like(codes, i);
    const words both =
        (words)join_bytes(vqtbl1q_u8(low_table, fields), vqtbl1q_u8(high_table, fields), i);
    return (floats)(i < 4 ? both << 16 : both & 0xffff0000);
}
#endif

/* Taken from a vector, so that it becomes the lane operand of the multiply. */
NBF_INLINE floats splat_activation(const float *x, int k) {
    return splat(load_floats(x + k / 4 * 4)[k % 4]);
}

NBF_INLINE floats permute(floats v, ints index) {
    const words byte_index = (words)index * 0x04040404 + 0x03020100;
    return (floats)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)byte_index);
}

NBF_INLINE int32_t largest_lane(ints v) { return vmaxvq_s32((int32x4_t)v); }

/* Adding 1.5 * 2^23 rounds, and leaves the integer in the low bits. SIMDe's vcvtn does not round
 * ties to even on every target. */
NBF_INLINE ints to_codes(floats v) {
    const floats rounder = splat(0x1.8p23f);
    const words whole = (words)(v + rounder) - (words)rounder;
    const int32x4_t raised = vmaxq_s32((int32x4_t)whole, vdupq_n_s32(-NBF_CODE_LIMIT));
    return (ints)vminq_s32(raised, vdupq_n_s32(NBF_CODE_LIMIT));
}

NBF_INLINE void store_f16(uint8_t *to, floats v) {
#ifdef NBF_THROUGH_SIMDE
    float values[LANES];
    store_floats(values, v);
    nbf_narrow(to, NBF_F16, 0, values, LANES);
#else
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)v)));
#endif
}

/* GCC would otherwise load and widen a whole block at once, and spill it. */
NBF_INLINE floats accumulate(floats total, floats a, floats b) {
    total = madd(a, b, total);
#if defined(__aarch64__) && !defined(__clang__)
    __asm__ volatile("" : "+w"(total));
#endif
    return total;
}

NBF_INLINE bytes repeat_sixteen(const void *from) { return (bytes)load_ints(from); }

NBF_INLINE floats max_floats(floats a, floats b) {
    return (floats)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
}

NBF_INLINE floats add_across(floats v[LANES]) {
    return (floats)vpaddq_f32(vpaddq_f32((float32x4_t)v[0], (float32x4_t)v[1]),
                              vpaddq_f32((float32x4_t)v[2], (float32x4_t)v[3]));
}

NBF_INLINE void transpose(floats v[LANES]) { transpose_by_zips(v); }

#endif
