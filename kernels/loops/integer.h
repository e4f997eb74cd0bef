/* The integer kernel. The weights stand still: a chunk of them is unpacked into registers once,
 * and all the rows of the tile pass by, with their sums in L1. So one loop serves every M.
 *
 * An instruction set defines DOT_VECTORS, how many vectors of features it holds at once. */
#ifndef NBF_LOOPS_INTEGER_H
#define NBF_LOOPS_INTEGER_H

#include "kernels/loops/panels.h"

/* The constants that a version of the loop is compiled for. */
typedef struct dot_form {
    int bits;
    int quads; /* runs of four values of K in a chunk: 4 or 8 */
    int terms;
} dot_form;

/* Lane i of quad[v][q] holds K = 4q to 4q + 3 of one feature: as signed bytes, or as bytes of
 * 0 to 15 that are 8 too high. */
typedef struct chunk_codes {
    ints quad[DOT_VECTORS][8];
} chunk_codes;

/* Rearranges the codes in any way that suits dot_slots. */
NBF_INLINE void arrange(chunk_codes *w, dot_form form);

/* The exact dot products of the signed codes with the first `slots` slots of x. */
NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_pair *x,
                          dot_form form, int slots);

NBF_INLINE const int8_t *quad_of(const nbf_pair *x, int slot, int quad) {
    return &x->codes[quad / 2][slot][quad % 2 * 4];
}

NBF_INLINE void load_chunk(chunk_codes *w, const panels *p, unsigned vector, int64_t chunk,
                           const dot_form form) {
    const int lines = form.quads * form.bits / 8;
    NBF_UNROLL
    for (unsigned v = 0; v < DOT_VECTORS; v++) {
        NBF_UNROLL
        for (int i = 0; i < lines; i++) {
            const ints codes = load_line(p, vector + v, chunk * lines + i);
            if (form.bits == 8) {
                w->quad[v][i] = codes;
            } else {
                w->quad[v][2 * i] = (ints)((bytes)codes & 15);
                w->quad[v][2 * i + 1] = (ints)((bytes)codes >> 4);
            }
        }
    }
    arrange(w, form);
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
                          const dot_form form, const chunk_role role) {
    ints dot[2][DOT_VECTORS];
    int row = 0;
    for (; row + 2 / form.terms <= rows; row += 2 / form.terms, x++) {
        dot_slots(dot, w, x, form, 2);
        NBF_UNROLL
        for (int v = 0; v < DOT_VECTORS; v++)
            if (form.terms == 2) dot[0][v] = (ints)((words)dot[0][v] << 8) + dot[1][v];
        finish_row(c, dot[0], x, 0, row, role);
        if (form.terms == 1) finish_row(c, dot[1], x, 1, row + 1, role);
    }
    if (form.terms == 1 && row < rows) {
        dot_slots(dot, w, x, form, 1);
        finish_row(c, dot[0], x, 0, row, role);
    }
}

NBF_INLINE void load_shifts(floats *shift, const floats *scale, const panels *p, int64_t block,
                            const nbf_tensor *tensor) {
    const floats midpoint = splat((float)nbf_midpoint(tensor->type));
    load_offsets(shift, p, block);
    const bool added = tensor->offset_kind == NBF_OFFSET_ADDED;
    NBF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
        shift[v] = added ? scale[v] * midpoint + shift[v] : scale[v] * (midpoint - shift[v]);
}

/* The state of a tile. */
typedef struct tile_state {
    floats scale[TILE_VECTORS], shift[TILE_VECTORS];
    floats *sums;
    ints *carried;
} tile_state;

NBF_INLINE void run_chunk(const tile_state *s, const panels *p, unsigned vector, int64_t chunk,
                          const nbf_pair *x, int rows, const dot_form form, const chunk_role role) {
    chunk_codes w;
    columns c = {.sums = s->sums + vector, .carried = s->carried + vector};
    load_chunk(&w, p, vector, chunk, form);
    NBF_UNROLL
    for (unsigned i = 0; i < DOT_VECTORS; i++) {
        c.scale[i] = s->scale[vector + i];
        c.shift[i] = s->shift[vector + i];
    }
    pass_rows(&c, &w, x, rows, form, role);
}

/* With `grouped` false, a group is one chunk. One row keeps its sums in registers. */
NBF_INLINE void integer_loop(const nbf_tile *t, const bool one_row, const dot_form form,
                             const bool grouped, const bool shifted) {
    const nbf_tensor *tensor = &t->weights->tensor;
    const panels p = panels_of(t);
    const int rows = one_row ? 1 : t->rows;
    const int64_t chunks = nbf_ceil_div(t->weights->k, 4 * form.quads);
    const int64_t chunks_per_block = nbf_ceil_div(tensor->scale.block[1], 4 * form.quads);
    const int64_t last_in_group = t->group / (4 * form.quads) - 1;
    const nbf_pair *x = t->x;
    floats row_sums[TILE_VECTORS] = {0};
    ints carried[NBF_TILE_ROWS * TILE_VECTORS];
    tile_state s = {.sums = one_row ? row_sums : (floats *)t->sums, .carried = carried};

    for (int64_t chunk = 0, block = 0, next_block = 0; chunk < chunks; chunk++) {
        if (chunk == next_block) {
            load_scales(s.scale, &p, block);
            if (shifted) load_shifts(s.shift, s.scale, &p, block, tensor);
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
                run_chunk(&s, &p, v, chunk, x, 1, form, role);
        } else {
            for (unsigned v = 0; v < TILE_VECTORS; v += DOT_VECTORS)
                run_chunk(&s, &p, v, chunk, x, rows, form, role);
        }
        x += nbf_pairs_of(rows, form.terms);
    }
    NBF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
        if (one_row) store_floats(&t->sums[0][v * LANES], row_sums[v]);
}

/* The common cases get loops of their own; the others test their flags as they go. */
NBF_INLINE void integer_versions(const nbf_tile *t, const int bits, const int terms) {
    const dot_form full = {bits, 8, terms}, half = {bits, 4, terms};
    const bool shifted = t->weights->tensor.offset_kind || nbf_midpoint(t->weights->tensor.type);
    if (t->group < NBF_CHUNK && shifted)
        integer_loop(t, false, half, false, true);
    else if (t->group < NBF_CHUNK)
        integer_loop(t, false, half, false, false);
    else if (t->group > NBF_CHUNK)
        integer_loop(t, false, full, true, shifted);
    else if (t->rows > 1 && shifted)
        integer_loop(t, false, full, false, true);
    else if (t->rows > 1)
        integer_loop(t, false, full, false, false);
    else
        integer_loop(t, true, full, false, shifted);
}

NBF_NOINLINE static void q4_int8(const nbf_tile *t) { integer_versions(t, 4, 1); }
NBF_NOINLINE static void q8_int8(const nbf_tile *t) { integer_versions(t, 8, 1); }
NBF_NOINLINE static void q4_int16(const nbf_tile *t) { integer_versions(t, 4, 2); }
NBF_NOINLINE static void q8_int16(const nbf_tile *t) { integer_versions(t, 8, 2); }

static void integer(const nbf_tile *t) {
    if (nbf_bits(t->weights->tensor.type) == 4)
        (t->terms == 1 ? q4_int8 : q4_int16)(t);
    else
        (t->terms == 1 ? q8_int8 : q8_int16)(t);
}

#define INTEGER_KERNELS {NBF_CLASS_CODES, NBF_IN_INTEGERS, NBF_X_PAIRS, .tile = integer}

#endif
