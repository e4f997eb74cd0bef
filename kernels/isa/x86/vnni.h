/* The integer kernel on VNNI, at any vector width. */
#ifndef NBF_VNNI_H
#define NBF_VNNI_H

#define PRODUCTS UNSIGNED_PRODUCTS

#include "kernels/loops/integer_kernels.h"

/* Adds the products of four unsigned and four signed bytes to each lane. */
NBF_INLINE ints dpbusd(ints dot, ints unsigned_bytes, ints signed_bytes);

NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_octets *x,
                          const int32_t *compensation, dot_variant variant, int slots) {
    NBF_UNROLL
    for (int q = 0; q < variant.quads; q++) {
        NBF_UNROLL
        for (int slot = 0; slot < slots; slot++) {
            const ints first = splat_int(variant.compensated ? compensation[slot] : 0);
            const ints codes = splat_word(quad_of(x, slot, q));
            NBF_UNROLL
            for (int v = 0; v < DOT_VECTORS; v++)
                dot[slot][v] =
                    dpbusd(q ? dot[slot][v] : first, w->quad[v][variant.first + q], codes);
        }
    }
}

#endif
