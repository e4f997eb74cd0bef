/* The integer kernel. The weights stand still: a chunk of them is unpacked into registers once,
 * and all the rows of the tile pass by, with their sums in L1. So one loop serves every M. */
#ifndef NBF_LOOPS_INTEGER_H
#define NBF_LOOPS_INTEGER_H

#include "kernels/loops/dots.h"

/* The constants that a variant of the loop is compiled for. */
typedef struct integer_variant {
    int bits;
    int quads; /* runs of four values of K in a chunk: 4 or 8 */
    int limbs;
    bool sparse;  /* as for load_line */
    bool lowered; /* nibbles are made signed, which spares each row a compensation */
} integer_variant;

/* The products of the signed codes, which as nibbles are 8 too high. */
NBF_INLINE void dot_pair(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_pair *x,
                         const integer_variant variant, const int slots) {
    dot_slots(dot, w, x->codes, variant.bits == 4 ? x->compensation4 : x->compensation8,
              (dot_variant){variant.bits, 0, variant.quads,
                            variant.bits == 4 ? !variant.lowered : byte_zero_point()},
              slots);
}

/* In int16, the second slot's products go below the first's. */
NBF_INLINE void join_limbs(ints dot[2][DOT_VECTORS]) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) dot[0][v] = (ints)((words)dot[0][v] << 8) + dot[1][v];
}

/* What a chunk does with its dot products. */
typedef struct chunk_role {
    bool continues; /* its group began earlier: add the carried products */
    bool closes;    /* it ends its group: scale them into the sums, or else carry them */
    bool shifted;
} chunk_role;

/* DOT_VECTORS columns of the tile's state. */
typedef struct columns {
    floats scale[DOT_VECTORS], shift[DOT_VECTORS];
    floats *sums; /* rows are TILE_VECTORS apart, here and below */
    ints *carried;
} columns;

NBF_INLINE void finish_row(const columns *c, const ints *dot, const nbf_pair *x, int slot,
                           int64_t row, const chunk_role role) {
    const floats x_scale = splat(x->scale[slot]);
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        const int64_t at = row * TILE_VECTORS + v;
        const ints total = role.continues ? dot[v] + c->carried[at] : dot[v];
        if (role.closes) {
            const floats sum = fused(to_floats(total) * c->scale[v], x_scale, c->sums[at]);
            c->sums[at] = role.shifted ? fused(c->shift[v], splat(x->sum[slot]), sum) : sum;
        } else {
            c->carried[at] = total;
        }
    }
}

NBF_INLINE void pass_rows(const columns *c, const chunk_codes *w, const nbf_pair *x, int rows,
                          const integer_variant variant, const chunk_role role) {
    ints dot[2][DOT_VECTORS];
    int row = 0;
    for (; row + 2 / variant.limbs <= rows; row += 2 / variant.limbs, x++) {
        dot_pair(dot, w, x, variant, 2);
        if (variant.limbs == 2) join_limbs(dot);
        finish_row(c, dot[0], x, 0, row, role);
        if (variant.limbs == 1) finish_row(c, dot[1], x, 1, row + 1, role);
    }
    if (variant.limbs == 1 && row < rows) {
        dot_pair(dot, w, x, variant, 1);
        finish_row(c, dot[0], x, 0, row, role);
    }
}

/* What a weight adds to scale * signed code. */
NBF_INLINE floats shift_of(floats scale, floats offset, floats midpoint, nbf_offset_kind kind) {
    return kind == NBF_OFFSET_ADDED ? scale * midpoint + offset : scale * (midpoint - offset);
}

NBF_INLINE void load_shifts(floats *shift, const floats *scale, const panels *p, int64_t block) {
    const floats midpoint = splat((float)nbf_midpoint(p->type));
    load_offsets(shift, p, block);
    NBF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
        shift[v] = shift_of(scale[v], shift[v], midpoint, p->offset_kind);
}

/* The state of a tile. */
typedef struct tile_state {
    floats scale[TILE_VECTORS], shift[TILE_VECTORS];
    floats *sums;
    ints *carried;
} tile_state;

NBF_INLINE void run_chunk(const tile_state *s, const panels *p, unsigned vector, int64_t chunk,
                          const nbf_pair *x, int rows, const integer_variant variant,
                          const chunk_role role) {
    chunk_codes w;
    columns c = {.sums = s->sums + vector, .carried = s->carried + vector};
    load_chunk(&w, p->codes, vector, chunk * (variant.quads * variant.bits / 8), variant.bits,
               variant.quads, variant.sparse);
    if (variant.bits == 8 && byte_zero_point()) make_unsigned(&w, variant.quads);
    if (variant.lowered) add_to_chunk(&w, -8, variant.quads);
    arrange(&w, variant.quads);
    NBF_UNROLL
    for (unsigned i = 0; i < DOT_VECTORS; i++) {
        c.scale[i] = s->scale[vector + i];
        c.shift[i] = s->shift[vector + i];
    }
    pass_rows(&c, &w, x, rows, variant, role);
}

/* With `grouped` false, a group is one chunk. One row keeps its sums in registers. */
NBF_INLINE void integer_loop(const nbf_tile *t, const panels p, const bool one_row,
                             const integer_variant variant, const bool grouped,
                             const bool shifted) {
    const int rows = one_row ? 1 : t->rows;
    const int pairs = one_row ? 1 : nbf_pairs_of(t->x_rows, variant.limbs);
    const int64_t chunks = nbf_ceil_div(p.k, 4 * variant.quads);
    const int64_t chunks_per_block = nbf_ceil_div(p.block, 4 * variant.quads);
    const int64_t last_in_group = t->group / (4 * variant.quads) - 1;
    const nbf_pair *x = p.x;
    floats row_sums[TILE_VECTORS];
    if (one_row) load_row_sums(row_sums, t);
    ints carried[NBF_TILE_ROWS * TILE_VECTORS];
    tile_state s = {.sums = one_row ? row_sums : (floats *)t->sums, .carried = carried};

    for (int64_t chunk = 0, block = 0, next_block = 0; chunk < chunks; chunk++) {
        if (chunk == next_block) {
            load_scales(s.scale, &p, block);
            if (shifted) load_shifts(s.shift, s.scale, &p, block);
            block++;
            next_block += chunks_per_block;
        }
        const int64_t place = chunk & last_in_group;
        const chunk_role role = {.continues = grouped && place != 0,
                                 .closes =
                                     !grouped || place == last_in_group || chunk == chunks - 1,
                                 .shifted = shifted};
        if (one_row) {
            NBF_UNROLL
            for (unsigned v = 0; v < TILE_VECTORS; v += DOT_VECTORS)
                run_chunk(&s, &p, v, chunk, x, 1, variant, role);
        } else {
            for (unsigned v = 0; v < TILE_VECTORS; v += DOT_VECTORS)
                run_chunk(&s, &p, v, chunk, x, rows, variant, role);
        }
        x += pairs;
    }
    if (one_row) store_row_sums(t, row_sums);
}

/* The common cases get loops of their own; the others test their flags as they go. On Zen 4, sparse
 * prefetching gains a tenth for one row of bytes in vectors as long as a line, and loses elsewhere.
 */
NBF_INLINE void integer_variants(const nbf_tile *t, const panels *p, const int bits,
                                 const int limbs) {
    const bool lowered = bits == 4 && multiplies(SIGNED_PRODUCTS);
    const integer_variant full = {bits, 8, limbs, false, false},
                          half = {bits, 4, limbs, false, false},
                          one = {bits, 8, limbs, bits == 8 && PANEL_VECTORS == 1, false},
                          rows = {bits, 8, limbs, false, lowered};
    const bool shifted = p->offset_kind != NBF_OFFSET_NONE || nbf_is_unsigned(p->type);
    if (t->group < NBF_CHUNK && shifted)
        integer_loop(t, *p, false, half, false, true);
    else if (t->group < NBF_CHUNK)
        integer_loop(t, *p, false, half, false, false);
    else if (t->group > NBF_CHUNK)
        integer_loop(t, *p, false, full, true, shifted);
    else if (t->rows > 1 && shifted)
        integer_loop(t, *p, false, rows, false, true);
    else if (t->rows > 1)
        integer_loop(t, *p, false, rows, false, false);
    else
        integer_loop(t, *p, true, one, false, shifted);
}

NBF_NOINLINE static void q4_int8(const nbf_tile *t, const panels *p) {
    integer_variants(t, p, 4, 1);
}
NBF_NOINLINE static void q8_int8(const nbf_tile *t, const panels *p) {
    integer_variants(t, p, 8, 1);
}
NBF_NOINLINE static void q4_int16(const nbf_tile *t, const panels *p) {
    integer_variants(t, p, 4, 2);
}
NBF_NOINLINE static void q8_int16(const nbf_tile *t, const panels *p) {
    integer_variants(t, p, 8, 2);
}

/* Adds the products of `p` to the tile's sums. */
static void integer_panels(const nbf_tile *t, const panels *p) {
    if (nbf_bits(p->type) == 4)
        (t->limbs == 1 ? q4_int8 : q4_int16)(t, p);
    else
        (t->limbs == 1 ? q8_int8 : q8_int16)(t, p);
}

NBF_MAYBE_UNUSED static void integer(const nbf_tile *t) {
    const panels p = panels_of(t);
    integer_panels(t, &p);
}

#endif
