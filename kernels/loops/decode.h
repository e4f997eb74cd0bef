/* Turning codes into floats, for the f32 kernels. */
#ifndef NBF_LOOPS_DECODE_H
#define NBF_LOOPS_DECODE_H

#include "kernels/loops/vectors.h"

/* code_at without shifts or conversions, which run on few pipes: the field stays where it is and
 * becomes the mantissa bits that count units, under an exponent that is then subtracted. */
NBF_INLINE floats mask_out_code(words codes, const int i, const nbf_type type, const bool flip) {
    const uint32_t bits = (uint32_t)nbf_bits(type), place = (uint32_t)i * bits % 16;
    const uint32_t half = (uint32_t)nbf_code_count(type) / 2, exponent = (127 + 23 - place) << 23;
    const words field = ((uint32_t)i * bits < 16 ? codes : codes >> 16) & (2 * half - 1) << place;
    const float zero = nbf_bits_float(exponent | (nbf_is_signed(type) ? half << place : 0));
    return (floats)(field ^ (exponent | (flip ? half << place : 0))) - zero;
}

/* The constants that a variant of a float loop is compiled for. Unsigned codes with no offset
 * subtract zeros. */
typedef struct float_variant {
    nbf_type type;
    nbf_offset_kind kind;
    bool fuse; /* scale * q is exact, so adding the offset may be fused with it */
} float_variant;

/* Whether the scale can be taken out of a sum of weights without any cancellation. */
NBF_INLINE bool scale_factors_out(const float_variant variant) {
    return !nbf_is_float(variant.type) && variant.kind != NBF_OFFSET_ADDED;
}

/* The weight in field i, exactly as nbf_dequantize gives it but for a scale that factors out. */
NBF_INLINE floats weight_at(words codes, const int i, const bool flip, floats scale, floats offset,
                            const float_variant variant) {
    const floats q = code_at(codes, i, variant.type, flip);
    if (variant.kind == NBF_OFFSET_ADDED)
        return variant.fuse ? madd(scale, q, offset) : scale * q + offset;
    return variant.kind == NBF_OFFSET_SUBTRACTED ? q - offset : q;
}

/* Calls `loop` with `variant` as a constant. */
typedef void float_loop_fn(const void *work, float_variant variant);

NBF_INLINE void with_kind(float_loop_fn *loop, const void *work, const nbf_type type,
                          const float_variant variant) {
    if (variant.kind == NBF_OFFSET_ADDED && variant.fuse)
        loop(work, (float_variant){type, NBF_OFFSET_ADDED, true});
    else if (variant.kind == NBF_OFFSET_ADDED)
        loop(work, (float_variant){type, NBF_OFFSET_ADDED, false});
    else if (variant.kind == NBF_OFFSET_SUBTRACTED || !nbf_is_signed(type))
        loop(work, (float_variant){type, NBF_OFFSET_SUBTRACTED, false});
    else
        loop(work, (float_variant){type, NBF_OFFSET_NONE, false});
}

NBF_INLINE void with_variant(float_loop_fn *loop, const void *work, const float_variant variant) {
    switch (variant.type) {
    case NBF_I4: with_kind(loop, work, NBF_I4, variant); break;
    case NBF_U4: with_kind(loop, work, NBF_U4, variant); break;
    case NBF_I8: with_kind(loop, work, NBF_I8, variant); break;
    case NBF_U8: with_kind(loop, work, NBF_U8, variant); break;
    case NBF_F16: loop(work, (float_variant){.type = NBF_F16}); break;
    case NBF_BF16: loop(work, (float_variant){.type = NBF_BF16}); break;
    default: loop(work, (float_variant){.type = NBF_F32}); break;
    }
}

#endif
