/* What the loops make of an instruction set's vectors: loads, and widening from any type. */
#ifndef NBF_LOOPS_VECTORS_H
#define NBF_LOOPS_VECTORS_H

#include "kernels/isa/primitives.h"

/* Loads and stores take any alignment. */
typedef ints loose_ints __attribute__((aligned(1), may_alias));

NBF_INLINE ints load_ints(const void *from) { return *(const loose_ints *)from; }
NBF_INLINE floats load_floats(const void *from) { return (floats)load_ints(from); }
NBF_INLINE void store_ints(void *to, ints v) { *(loose_ints *)to = v; }
NBF_INLINE void store_floats(void *to, floats v) { store_ints(to, (ints)v); }

NBF_INLINE ints splat_int(int32_t value) { return value - (ints){0}; }
NBF_INLINE floats splat(float value) { return value - (floats){0}; }
NBF_INLINE floats to_floats(ints v) { return __builtin_convertvector(v, floats); }

/* Four bytes in every lane. */
NBF_INLINE ints splat_word(const void *from) {
    return splat_int((int32_t)nbf_get_bits(from, 0, 32));
}

/* join_field where bytes have no shifts of their own. */
NBF_INLINE bytes join_in_words(bytes low, bytes high, const int shift, const uint8_t mask) {
    return low | ((bytes)((words)high << shift) & (uint8_t)(mask >> shift << shift));
}

/* transpose and add_across where zip_floats is two instructions. */
NBF_INLINE void transpose_by_zips(floats v[LANES]) {
    NBF_UNROLL
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        floats zipped[LANES];
        NBF_UNROLL
        for (int i = 0; i < LANES / 2; i++) zip_floats(zipped + 2 * i, v[i], v[i + LANES / 2]);
        NBF_UNROLL
        for (int i = 0; i < LANES; i++) v[i] = zipped[i];
    }
}

NBF_INLINE floats add_across_by_zips(floats v[LANES]) {
    NBF_UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        NBF_UNROLL
        for (int i = 0; i < half; i++) {
            floats zipped[2];
            zip_floats(zipped, v[i], v[i + half]);
            v[i] = zipped[0] + zipped[1];
        }
    }
    return v[0];
}

/* LANES integers of 4 or 8 bits, from an even `index` on. */
NBF_INLINE ints widen_integers(const uint8_t *stream, int64_t index, const nbf_type type) {
    if (nbf_bits(type) == 8) return widen_bytes(stream + index, type);
    const words nibbles = spread_nibbles(stream + (index >> 1));
    return nbf_is_signed(type) ? (ints)(nibbles << 28) >> 28 : (ints)(nibbles & 15);
}

/* The same for any wide type. */
NBF_INLINE floats widen(const uint8_t *stream, int64_t index, nbf_type type) {
    switch (type) {
    case NBF_F16: return widen_halves(stream + 2 * index, NBF_F16);
    case NBF_BF16: return widen_halves(stream + 2 * index, NBF_BF16);
    case NBF_I8: return to_floats(widen_integers(stream, index, NBF_I8));
    case NBF_U8: return to_floats(widen_integers(stream, index, NBF_U8));
    case NBF_I4: return to_floats(widen_integers(stream, index, NBF_I4));
    case NBF_U4: return to_floats(widen_integers(stream, index, NBF_U4));
    default: return load_floats(stream + 4 * index);
    }
}

/* Code 1 has the exponent field 1 in OCP's type and 0 in GGUF's, where code 0 is half of that. */
NBF_INLINE floats widen_exponents(const uint8_t *from, const nbf_type type) {
    const ints code = widen_bytes(from, NBF_U8);
    if (type == NBF_F8_E8M0)
        return (floats)(code << 23 | (((code == 0) | (code == 255)) & 1 << 22));
    return (floats)max_ints((code + 1) << 21, (code - 1) * (1 << 23));
}

/* The bits are moved into an f16, since subnormal f32 operands are slow on many CPUs. */
NBF_INLINE floats widen_fp8(const uint8_t *stream, int64_t index, const nbf_type type) {
    const int64_t first = index % HALF_LANES;
    const halves code = extend_bytes(stream + index - first);
    if (type == NBF_F8_E5M2) return convert_halves(code << 8, first);
    if (type == NBF_GGUF_E4M3)
        return convert_halves(code << 7 & 0x3f80 & (halves)(code != 0x7f), first) * 128;
    const halves half = code << 7 & 0xbf80;
    /* One more than the bits of a NaN carries into the top of the exponent. */
    return convert_halves(half | ((half + 0x80) & 0x4000), first) * 256;
}

/* LANES elements from the 16 of a panel, of any type that a plane can have. */
NBF_INLINE floats widen_in_panel(const uint8_t *entries, int64_t index, const nbf_type type) {
    if (nbf_wide_type(type) == type) return widen(entries, index, type);
    if (type == NBF_F8_E8M0 || type == NBF_GGUF_E8M0) return widen_exponents(entries + index, type);
    return widen_fp8(entries, index, type);
}

#endif
