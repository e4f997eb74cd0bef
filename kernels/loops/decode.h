/* Turning codes into floats, for the f32 kernels. */
#ifndef NBF_LOOPS_DECODE_H
#define NBF_LOOPS_DECODE_H

#include "kernels/loops/vectors.h"

/* a * b + c, fused where that is fast. */
NBF_INLINE floats madd(floats a, floats b, floats c);

/* Field i of each lane, counted from the low end, as a code of `type`. With its top bit inverted if
 * `flip` is set, a field counts up from the type's lowest code. */
NBF_INLINE floats code_at(words codes, int i, nbf_type type, bool flip);

/* code_at without shifts or conversions, which run on few pipes: the field stays where it is and
 * becomes the mantissa bits that count units, under an exponent that is then subtracted. */
NBF_INLINE floats mask_out_code(words codes, const int i, const nbf_type type, const bool flip) {
    const uint32_t bits = (uint32_t)nbf_bits(type), place = (uint32_t)i * bits % 16;
    const uint32_t half = (uint32_t)nbf_code_count(type) / 2, exponent = (127 + 23 - place) << 23;
    const words field = ((uint32_t)i * bits < 16 ? codes : codes >> 16) & (2 * half - 1) << place;
    const float zero = nbf_bits_float(exponent | (nbf_is_signed(type) ? half << place : 0));
    return (floats)(field ^ (exponent | (flip ? half << place : 0))) - zero;
}

/* The constants that a version of a float loop is compiled for. Unsigned codes with no offset
 * subtract zeros. */
typedef struct float_form {
    nbf_type type;
    nbf_offset_kind kind;
    bool fuse; /* scale * q is exact, so adding the offset may be fused with it */
} float_form;

/* Whether the scale can be taken out of a sum of weights without any cancellation. */
NBF_INLINE bool scale_factors_out(const float_form form) {
    return !nbf_is_float(form.type) && form.kind != NBF_OFFSET_ADDED;
}

/* The weight in field i, exactly as nbf_dequantize gives it but for a scale that factors out. */
NBF_INLINE floats weight_at(words codes, const int i, const bool flip, floats scale, floats offset,
                            const float_form form) {
    const floats q = code_at(codes, i, form.type, flip);
    if (form.kind == NBF_OFFSET_ADDED)
        return form.fuse ? madd(scale, q, offset) : scale * q + offset;
    return form.kind == NBF_OFFSET_SUBTRACTED ? q - offset : q;
}

/* Calls `loop` with `form` as a constant. */
typedef void float_loop_fn(const void *work, float_form form);

NBF_INLINE void with_kind(float_loop_fn *loop, const void *work, const nbf_type type,
                          const float_form form) {
    if (form.kind == NBF_OFFSET_ADDED && form.fuse)
        loop(work, (float_form){type, NBF_OFFSET_ADDED, true});
    else if (form.kind == NBF_OFFSET_ADDED)
        loop(work, (float_form){type, NBF_OFFSET_ADDED, false});
    else if (form.kind == NBF_OFFSET_SUBTRACTED || !nbf_is_signed(type))
        loop(work, (float_form){type, NBF_OFFSET_SUBTRACTED, false});
    else
        loop(work, (float_form){type, NBF_OFFSET_NONE, false});
}

NBF_INLINE void with_form(float_loop_fn *loop, const void *work, const float_form form) {
    switch (form.type) {
    case NBF_I4: with_kind(loop, work, NBF_I4, form); break;
    case NBF_U4: with_kind(loop, work, NBF_U4, form); break;
    case NBF_I8: with_kind(loop, work, NBF_I8, form); break;
    case NBF_U8: with_kind(loop, work, NBF_U8, form); break;
    case NBF_F16: loop(work, (float_form){.type = NBF_F16}); break;
    case NBF_BF16: loop(work, (float_form){.type = NBF_BF16}); break;
    default: loop(work, (float_form){.type = NBF_F32}); break;
    }
}

#endif
