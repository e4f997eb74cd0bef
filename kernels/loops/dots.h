/* Decoding a chunk of codes into registers, for its exact dot products with activations. */
#ifndef NBF_LOOPS_DOTS_H
#define NBF_LOOPS_DOTS_H

#include "kernels/loops/panels.h"

NBF_INLINE bool multiplies(const product_kind kind) { return kind == PRODUCTS; }

/* What is added to a code of 8 bits. */
NBF_INLINE int byte_zero_point(void) { return multiplies(UNSIGNED_PRODUCTS) ? 128 : 0; }

/* The quads that are decoded at once. AVX2's registers hold half a chunk of two vectors. */
NBF_INLINE int quads_held(void) { return multiplies(PAIRED_PRODUCTS) ? 4 : 8; }

#ifndef OWN_ARRANGE
NBF_INLINE void arrange(chunk_codes *w, int quads) {
    (void)w;
    (void)quads;
}
#endif

#ifndef OWN_SCALED_DOTS
NBF_INLINE ints load_dot_scales(const uint8_t *entries, unsigned lane, const nbf_type type) {
    return widen_integers(entries, lane, type);
}

NBF_INLINE ints load_entry_pairs(const uint8_t *entries, unsigned lane, const nbf_type type) {
    return pair_up(widen_integers(entries, lane, type),
                   widen_integers(entries, NBF_PANEL + lane, type));
}

NBF_INLINE void add_scaled_dots(ints *totals, const chunk_codes *w, const nbf_octets *x,
                                const int32_t *compensation, const ints *scale,
                                const dot_variant variant, const int slots) {
    ints dot[2][DOT_VECTORS];
    dot_slots(dot, w, x, compensation, variant, slots);
    NBF_UNROLL
    for (int slot = 0; slot < slots; slot++) {
        NBF_UNROLL
        for (int v = 0; v < DOT_VECTORS; v++)
            totals[slot * TILE_VECTORS + v] += dot[slot][v] * scale[v];
    }
}
#endif

NBF_INLINE const int8_t *quad_of(const nbf_octets *x, int slot, int quad) {
    return &x[quad / 2][slot][quad % 2 * 4];
}

/* The first `quads` fields from line `first` on, for DOT_VECTORS vectors from `vector` on. */
NBF_INLINE void load_chunk(chunk_codes *w, const uint8_t *const *codes, unsigned vector,
                           int64_t first, const int bits, const int quads, const bool sparse) {
    NBF_UNROLL
    for (unsigned v = 0; v < DOT_VECTORS; v++)
        load_fields(w->quad[v], codes, vector + v, first, bits, quads, sparse);
}

NBF_INLINE bytes table_plus(const nbf_weights *w, int addend) {
    return (bytes)load_ints(w->int_table.values) + (uint8_t)addend;
}

NBF_INLINE void look_up_chunk(chunk_codes *w, bytes table, const int first, const int quads) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        NBF_UNROLL
        for (int q = first; q < first + quads; q++)
            w->quad[v][q] = (ints)shuffle_bytes(table, (bytes)w->quad[v][q]);
    }
}

NBF_INLINE void make_unsigned(chunk_codes *w, const int quads) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        NBF_UNROLL
        for (int q = 0; q < quads; q++) w->quad[v][q] ^= (int32_t)0x80808080;
    }
}

NBF_INLINE void add_to_chunk(chunk_codes *w, const int addend, const int quads) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        NBF_UNROLL
        for (int q = 0; q < quads; q++)
            w->quad[v][q] = (ints)((bytes)w->quad[v][q] + (uint8_t)addend);
    }
}

#endif
