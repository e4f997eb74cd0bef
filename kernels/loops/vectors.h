/* The loops in this folder are written once, on vectors of LANES 32-bit lanes. An instruction set
 * defines LANES, includes this file, defines the primitives declared at its end and those that
 * each loop asks for, and then includes the loops. */
#ifndef NBF_LOOPS_VECTORS_H
#define NBF_LOOPS_VECTORS_H

#include "kernels/kernel.h"

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint8_t bytes __attribute__((vector_size(4 * LANES)));

enum { PANEL_VECTORS = NBF_PANEL / LANES, TILE_VECTORS = NBF_TILE_COLUMNS / LANES };

/* Loads and stores take any alignment. */
typedef ints loose_ints __attribute__((aligned(1), may_alias));

NBF_INLINE ints load_ints(const void *from) { return *(const loose_ints *)from; }
NBF_INLINE floats load_floats(const void *from) { return (floats)load_ints(from); }
NBF_INLINE void store_floats(void *to, floats v) { *(loose_ints *)to = (ints)v; }

NBF_INLINE ints splat_int(int32_t value) { return value - (ints){0}; }
NBF_INLINE floats splat(float value) { return value - (floats){0}; }
NBF_INLINE floats to_floats(ints v) { return __builtin_convertvector(v, floats); }

/* Four bytes in every lane. */
NBF_INLINE ints splat_word(const void *from) {
    return splat_int((int32_t)nbf_get_bits(from, 0, 32));
}

/* The address may lie past the buffer: a prefetch reads nothing. */
NBF_INLINE void prefetch(const void *base, int64_t distance) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the buffer
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)distance));
}

/* a * b + c, rounded once. */
NBF_INLINE floats fused(floats a, floats b, floats c);

/* LANES elements as floats. `type` is f16, bf16, i8 or u8. */
NBF_INLINE floats widen_narrow(const uint8_t *from, nbf_type type);

/* Lane i has nibble i of `from` in its low bits, and anything above. Reads LANES / 2 bytes. */
NBF_INLINE words spread_nibbles(const uint8_t *from);

/* LANES elements of any type, from an even `index` on. */
NBF_INLINE floats widen(const uint8_t *stream, int64_t index, nbf_type type) {
    switch (type) {
    case NBF_F16: return widen_narrow(stream + 2 * index, NBF_F16);
    case NBF_BF16: return widen_narrow(stream + 2 * index, NBF_BF16);
    case NBF_I8: return widen_narrow(stream + index, NBF_I8);
    case NBF_U8: return widen_narrow(stream + index, NBF_U8);
    case NBF_I4: return to_floats((ints)(spread_nibbles(stream + (index >> 1)) << 28) >> 28);
    case NBF_U4: return to_floats((ints)(spread_nibbles(stream + (index >> 1)) & 15));
    default: return load_floats(stream + 4 * index);
    }
}

#endif
