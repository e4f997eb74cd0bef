/* Turning codes into floats, for the f32 kernels. */
#ifndef NBF_LOOPS_DECODE_H
#define NBF_LOOPS_DECODE_H

#include "kernels/loops/vectors.h"

/* a * b + c, fused where that is fast. */
NBF_INLINE floats madd(floats a, floats b, floats c);

/* Field i of each lane, counted from the low end, as a code of `type`. */
NBF_INLINE floats code_at(words codes, int i, nbf_type type);

/* code_at for instruction sets that have nothing better. */
NBF_INLINE floats shift_out_code(words codes, const int i, const nbf_type type) {
    const int bits = nbf_bits(type);
    const words top = codes << (32 - bits * (i + 1));
    return to_floats(nbf_is_signed(type) ? (ints)top >> (32 - bits) : (ints)(top >> (32 - bits)));
}

/* The constants that a version of a float loop is compiled for. Unsigned codes with no offset
 * subtract zeros. */
typedef struct float_form {
    nbf_type type;
    nbf_offset_kind kind;
} float_form;

/* Whether the scale can be taken out of a sum of weights without any cancellation. */
NBF_INLINE bool scale_factors_out(const float_form form) {
    return !nbf_is_float(form.type) && form.kind != NBF_OFFSET_ADDED;
}

/* A weight exactly as nbf_dequantize gives it, but for a scale that factors out. */
NBF_INLINE floats unscaled(floats q, floats scale, floats offset, const float_form form) {
    return form.kind == NBF_OFFSET_SUBTRACTED ? q - offset
           : form.kind == NBF_OFFSET_ADDED    ? scale * q + offset
                                              : q;
}

/* Calls `loop` with the tensor's form as a constant. */
typedef void float_loop_fn(const void *tile, float_form form);

NBF_INLINE void with_kind(float_loop_fn *loop, const void *tile, const nbf_type type,
                          nbf_offset_kind kind) {
    if (kind == NBF_OFFSET_ADDED)
        loop(tile, (float_form){type, NBF_OFFSET_ADDED});
    else if (kind == NBF_OFFSET_SUBTRACTED || !nbf_is_signed(type))
        loop(tile, (float_form){type, NBF_OFFSET_SUBTRACTED});
    else
        loop(tile, (float_form){type, NBF_OFFSET_NONE});
}

NBF_INLINE void with_form(float_loop_fn *loop, const void *tile, const nbf_tensor *tensor) {
    switch (tensor->type) {
    case NBF_I4: with_kind(loop, tile, NBF_I4, tensor->offset_kind); break;
    case NBF_U4: with_kind(loop, tile, NBF_U4, tensor->offset_kind); break;
    case NBF_I8: with_kind(loop, tile, NBF_I8, tensor->offset_kind); break;
    case NBF_U8: with_kind(loop, tile, NBF_U8, tensor->offset_kind); break;
    case NBF_F16: loop(tile, (float_form){NBF_F16, NBF_OFFSET_NONE}); break;
    case NBF_BF16: loop(tile, (float_form){NBF_BF16, NBF_OFFSET_NONE}); break;
    default: loop(tile, (float_form){NBF_F32, NBF_OFFSET_NONE}); break;
    }
}

#endif
