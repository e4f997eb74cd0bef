/* Decoding a chunk of codes into registers, and its exact dot products with activations.
 *
 * An instruction set defines DOT_VECTORS, how many vectors of features it holds at once, and
 * PRODUCTS, one of the kinds below. */
#ifndef NBF_LOOPS_DOTS_H
#define NBF_LOOPS_DOTS_H

#include "kernels/loops/panels.h"

typedef enum product_kind {
    SIGNED_PRODUCTS,   /* of any two bytes */
    UNSIGNED_PRODUCTS, /* of an unsigned code, so codes of 8 bits are lifted by 128 */
    PAIRED_PRODUCTS    /* of a code that is unsigned or has 8 bits, summed in int16 at first */
} product_kind;

NBF_INLINE bool multiplies(const product_kind kind) { return kind == PRODUCTS; }

/* What is added to a code of 8 bits. */
NBF_INLINE int byte_lift(void) { return multiplies(UNSIGNED_PRODUCTS) ? 128 : 0; }

/* Lane i of quad[v][q] holds K = 4q to 4q + 3 of one feature, a byte each. */
typedef struct chunk_codes {
    ints quad[DOT_VECTORS][8];
} chunk_codes;

/* The constants that a dot product is compiled for. */
typedef struct dot_form {
    int width;        /* codes are below 2^width, from 4 to 7; or with 8, any byte */
    int first, quads; /* those of the chunk that it takes: all 8, or 4 */
    bool lifted;      /* the codes are too high, and the product starts from a correction */
} dot_form;

/* Rearranges the codes in any way that suits dot_slots. */
NBF_INLINE void arrange(chunk_codes *w, int quads);

/* The dot products with the first `slots` slots of x, which begins at the form's first quad.
 * `start` has the correction for each slot. */
NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_octets *x,
                          const int32_t *start, dot_form form, int slots);

/* Adds `scale`, which fits 16 bits, times those products to `total`. If products are paired, a
 * start has an int16 for the first two of every four values of K, and one for the last two. */
NBF_INLINE void add_scaled_dots(ints total[2][DOT_VECTORS], const chunk_codes *w,
                                const nbf_octets *x, const int32_t *start, const ints *scale,
                                dot_form form, int slots);

/* add_scaled_dots where nothing does it faster. */
NBF_INLINE void scale_after_dots(ints total[2][DOT_VECTORS], const chunk_codes *w,
                                 const nbf_octets *x, const int32_t *start, const ints *scale,
                                 const dot_form form, const int slots) {
    ints dot[2][DOT_VECTORS];
    dot_slots(dot, w, x, start, form, slots);
    NBF_UNROLL
    for (int slot = 0; slot < slots; slot++) {
        NBF_UNROLL
        for (int v = 0; v < DOT_VECTORS; v++) total[slot][v] += dot[slot][v] * scale[v];
    }
}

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

NBF_INLINE bytes lifted_table(const nbf_weights *w, int lift) {
    return (bytes)load_ints(w->int_table.values) + (uint8_t)lift;
}

NBF_INLINE void look_up_chunk(chunk_codes *w, bytes table, const int quads) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        NBF_UNROLL
        for (int q = 0; q < quads; q++)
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

NBF_INLINE void add_to_chunk(chunk_codes *w, const int addend) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        NBF_UNROLL
        for (int q = 0; q < 8; q++) w->quad[v][q] = (ints)((bytes)w->quad[v][q] + (uint8_t)addend);
    }
}

#endif
