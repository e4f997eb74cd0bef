/* A few rows of int8 by GGUF's blocks where they lie, with the bits that packed weights give. The
 * codes go from memory to the dot products in registers, for two rows at a time. */
#ifndef NBF_LOOPS_GGUF_FEW_ROWS_H
#define NBF_LOOPS_GGUF_FEW_ROWS_H

#include "kernels/loops/gguf/reader.h"
#include "kernels/loops/super.h"

/* DOT_VECTORS vectors of features, on their way through K. */
typedef struct sweep {
    reader readers[DOT_VECTORS];
    bytes table;
    int zero_point;
    float unit;
    floats sums[2 * TILE_VECTORS]; /* the slots are TILE_VECTORS apart */
} sweep;

NBF_INLINE super_variant as_super(const block_form f) {
    return (super_variant){nbf_super_types[f.super_type], true, f.loud};
}

NBF_INLINE void read_codes(chunk_codes *w, sweep *s, uint64_t chunk, const block_form f) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        if (f.lattice)
            read_lattice_chunk(w->quad[v], s->readers + v, chunk, true, f);
        else
            read_chunk(w->quad[v], s->readers + v, (int)chunk, f);
    }
    if (f.table || (is_super(f) && as_super(f).weights.reach)) look_up_chunk(w, s->table, 0, 8);
    if (f.type == NBF_I8 && byte_zero_point()) make_unsigned(w, 8);
    arrange(w, 8);
}

NBF_INLINE int width_of(const block_form f) {
    return f.table ? f.table : (int)nbf_max(4, nbf_bits(f.type));
}

NBF_INLINE void read_closing(closing *ends, const sweep *s, const block_form f) {
    const super_variant variant = as_super(f);
    const reader *r = s->readers;
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        ends->scale[v] = factor_of(r + v, NBF_SUPER_SCALES, 0, f);
        if (variant.weights.reach) ends->scale[v] *= s->unit;
        if (f.offset_type) ends->offset[v] = factor_of(r + v, NBF_SUPER_OFFSETS, 0, f);
        NBF_UNROLL
        for (int i = 0; i < closing_pairs(variant); i++)
            ends->codes[v][i] = entry_pair(r + v, closing_part(variant), 2 * i, 2 * i + 1, f);
    }
}

NBF_INLINE ints dot_scales_of(const reader *r, uint64_t chunk, const int first,
                              const block_form f) {
    const uint64_t block = block_at(chunk, first, f.block);
    if (f.lattice) return r->lattice.scales[block];
    return multiplies(PAIRED_PRODUCTS) ? entry_pair(r, NBF_SCALES, (int)block, (int)block, f)
                                       : entry_of(r, NBF_SCALES, (int)block, f);
}

NBF_INLINE void add_chunk(ints *totals, sweep *s, const nbf_super_pair *x, uint64_t chunk,
                          const int slots, const block_form f) {
    chunk_codes w;
    read_codes(&w, s, chunk, f);
    NBF_UNROLL
    for (int first = 0; first < 8; first += quads_in_dot(as_super(f))) {
        ints scales[DOT_VECTORS];
        NBF_UNROLL
        for (int v = 0; v < DOT_VECTORS; v++)
            scales[v] = dot_scales_of(s->readers + v, chunk, first, f);
        add_block_dots(totals, &w, x, chunk, first, scales, slots, as_super(f));
    }
}

NBF_INLINE void add_super_block(sweep *s, const nbf_super_pair *x, const int slots,
                                const block_form f) {
    const super_variant variant = as_super(f);
    ints totals[2 * TILE_VECTORS] = {0};
    const uint64_t unrolled = f.lattice ? 0 : CHUNKS;
    NBF_UNROLL
    for (uint64_t c = 0; c < unrolled; c++) add_chunk(totals, s, x, c, slots, f);
    for (uint64_t c = unrolled; c < CHUNKS; c++) add_chunk(totals, s, x, c, slots, f);
    closing ends;
    read_closing(&ends, s, f);
    close_rows(s->sums, totals, &ends, x, slots, slots, variant);
}

/* Of the group that starts at `k` in the block. */
NBF_INLINE void add_group(sweep *s, const chunk_codes *w, const nbf_pair *x, const int k,
                          const int slots, const block_form f) {
    const int32_t compensation[2] = {(x->compensation4[0] >> 3) * s->zero_point,
                                     (x->compensation4[1] >> 3) * s->zero_point};
    const dot_variant variant = {width_of(f), k % NBF_CHUNK / 4, nbf_chunk_of(f.block) / 4,
                                 width_of(f) < 8 || byte_zero_point()};
    const floats midpoint = splat((float)nbf_midpoint(nbf_wide_type(f.type)));
    ints dot[2][DOT_VECTORS];
    dot_slots(dot, w, x->codes, width_of(f) == 4 ? x->compensation4 : compensation, variant, slots);
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        const floats scale = factor_of(s->readers + v, NBF_SCALES, k / f.block, f);
        const floats offset = f.offset_type ? factor_of(s->readers + v, NBF_OFFSETS, 0, f) : scale;
        NBF_UNROLL
        for (int slot = 0; slot < slots; slot++) {
            floats *sum = s->sums + slot * TILE_VECTORS + v;
            *sum = fused(to_floats(dot[slot][v]) * scale, splat(x->scale[slot]), *sum);
            if (f.offset_type)
                *sum = fused(shift_of(scale, offset, midpoint, NBF_OFFSET_ADDED),
                             splat(x->sum[slot]), *sum);
        }
    }
}

/* Returns the next block's activations, whose records are `pairs` apart. */
NBF_INLINE const void *add_block(sweep *s, const void *x, int pairs, const int slots,
                                 const block_form f) {
    if (is_super(f)) {
        block_form loud = f;
        loud.loud = true;
        if (is_loud(x, as_super(f)))
            add_super_block(s, x, slots, loud);
        else
            add_super_block(s, x, slots, f);
        return (const nbf_super_pair *)x + pairs;
    }
    NBF_UNROLL
    for (int c = 0; c < f.values / NBF_CHUNK; c++) {
        chunk_codes w;
        read_codes(&w, s, (uint64_t)c, f);
        NBF_UNROLL
        for (int k = 0; k < NBF_CHUNK; k += nbf_chunk_of(f.block), x = (const nbf_pair *)x + pairs)
            add_group(s, &w, x, c * NBF_CHUNK + k, slots, f);
    }
    return x;
}

/* Some vectors of a tile, and one or two of its rows. */
typedef struct sweep_work {
    const nbf_tile *tile;
    unsigned vector;
    int row;
} sweep_work;

NBF_INLINE void sweep_loop(const sweep_work *work, const int slots, const block_form f) {
    const nbf_tile *t = work->tile;
    const nbf_weights *w = t->weights;
    const int64_t first =
        t->panel[work->vector / PANEL_VECTORS] * NBF_PANEL + work->vector % PANEL_VECTORS * LANES;
    const int pairs = nbf_pairs_of(t->x_rows, 1);
    const void *x =
        (const char *)t->x +
        (size_t)work->row / 2 * (is_super(f) ? sizeof(nbf_super_pair) : sizeof(nbf_pair));
    sweep s;
    s.unit = w->int_table.unit;
    s.zero_point = is_super(f)        ? field_zero_point(as_super(f))
                   : width_of(f) == 8 ? byte_zero_point()
                   : f.table          ? -w->int_table.lowest
                                      : zero_point_of(&w->tensor);
    s.table = table_plus(w, s.zero_point);
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        aim_reader(s.readers + v, w->blocks + (first + v * LANES) * w->row_bytes, w->row_bytes, 0,
                   f);
        s.sums[v] = s.sums[TILE_VECTORS + v] = (floats){0};
    }
    for (int64_t left = w->k / f.values; left > 0; left--) {
        NBF_UNROLL
        for (int v = 0; v < DOT_VECTORS; v++) start_block(s.readers + v, f);
        x = add_block(&s, x, pairs, slots, f);
        NBF_UNROLL
        for (int v = 0; v < DOT_VECTORS; v++) end_block(s.readers + v, f);
    }
    NBF_UNROLL
    for (int slot = 0; slot < slots; slot++) {
        NBF_UNROLL
        for (unsigned v = 0; v < DOT_VECTORS; v++)
            store_floats(&t->sums[work->row + slot][(work->vector + v) * LANES],
                         s.sums[slot * TILE_VECTORS + (int)v]);
    }
}

NBF_INLINE void one_slot(const void *work, block_form f) { sweep_loop(work, 1, f); }
NBF_INLINE void two_slots(const void *work, block_form f) { sweep_loop(work, 2, f); }

WITH_EACH_FORM(sweep_one_row, one_slot)
WITH_EACH_FORM(sweep_two_rows, two_slots)

static bool gguf_few_rows(const nbf_tile *t) {
    const unsigned vectors = t->panel[0] == t->panel[1] ? PANEL_VECTORS : TILE_VECTORS;
    for (sweep_work work = {.tile = t}; work.vector < vectors; work.vector += DOT_VECTORS)
        for (work.row = 0; work.row < t->rows; work.row += 2)
            if (!(work.row + 1 < t->rows ? sweep_two_rows : sweep_one_row)(&work,
                                                                           t->weights->ggml_type))
                return false;
    return true;
}

#endif
