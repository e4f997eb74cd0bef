/* The integer kernel on VNNI, at any vector width. */
#ifndef NBF_VNNI_H
#define NBF_VNNI_H

#include "kernels/loops/integer.h"

/* Adds the products of four unsigned and four signed bytes to each lane. */
NBF_INLINE ints dpbusd(ints dot, ints unsigned_bytes, ints signed_bytes);

NBF_INLINE void arrange(chunk_codes *w, dot_form form) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        NBF_UNROLL
        for (int q = 0; q < form.quads; q++)
            if (form.bits == 8) w->quad[v][q] = (ints)((bytes)w->quad[v][q] ^ 0x80);
    }
}

NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_pair *x,
                          dot_form form, int slots) {
    NBF_UNROLL
    for (int q = 0; q < form.quads; q++) {
        NBF_UNROLL
        for (int slot = 0; slot < slots; slot++) {
            const ints start = splat_int(form.bits == 4 ? x->start4[slot] : x->start8[slot]);
            const ints codes = splat_word(quad_of(x, slot, q));
            NBF_UNROLL
            for (int v = 0; v < DOT_VECTORS; v++)
                dot[slot][v] = dpbusd(q ? dot[slot][v] : start, w->quad[v][q], codes);
        }
    }
}

#endif
