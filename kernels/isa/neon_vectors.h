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
#include "kernels/loops/vectors.h"

NBF_INLINE words into_high_halves(const uint8_t *from) {
    return (words)vmovl_u16(vreinterpret_u16_u8(vld1_u8(from))) << 16;
}

#ifdef NBF_THROUGH_SIMDE
/* SIMDe's own FMA rounds twice on some targets. */
static NBF_NOINLINE floats fmaf_lanes(floats a, floats b, floats c) {
    for (int i = 0; i < LANES; i++) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
}

NBF_INLINE floats fused(floats a, floats b, floats c) { return fmaf_lanes(a, b, c); }

/* SIMDe converts halves one at a time, with branches. */
NBF_INLINE floats widen_halves(const uint8_t *from) {
    const words top = into_high_halves(from);
    const words magnitude = (top & 0x7fff0000) >> 3;
    const words special = (words)((ints)magnitude >= 0x0f800000) & 0x7f800000;
    return (floats)((words)((floats)magnitude * 0x1p112f) | special | (top & 0x80000000));
}
#else
NBF_INLINE floats fused(floats a, floats b, floats c) {
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

NBF_INLINE floats widen_halves(const uint8_t *from) {
    return (floats)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}
#endif

NBF_INLINE floats widen_narrow(const uint8_t *from, nbf_type type) {
    if (nbf_bits(type) == 8) {
        const words top = (words)splat_word(from) << (words){24, 16, 8, 0};
        return to_floats(type == NBF_I8 ? (ints)top >> 24 : (ints)(top >> 24));
    }
    return type == NBF_F16 ? widen_halves(from) : (floats)into_high_halves(from);
}

NBF_INLINE words spread_nibbles(const uint8_t *from) {
    return (words)splat_int((int32_t)nbf_get_bits(from, 0, 16)) >> (words){0, 4, 8, 12};
}

#endif
