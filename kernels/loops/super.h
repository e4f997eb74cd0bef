/* The kernel for whole super-blocks. As in the integer kernel, a chunk stands still while the rows
 * pass by, but its products are scaled and summed in integers. Floats, the minimums and the
 * correction for lifted codes come in once for every 256 values of K. */
#ifndef NBF_LOOPS_SUPER_H
#define NBF_LOOPS_SUPER_H

#include "kernels/loops/dots.h"

/* Two vectors of 16-bit values, in the form that add_pair_products takes. */
NBF_INLINE ints pair_up(ints first, ints second);

/* total + first * sums[0] + second * sums[1]. */
NBF_INLINE ints add_pair_products(ints total, ints pair, const int16_t *sums);

/* Each plane's bytes for the super-block in hand. */
typedef const uint8_t *super_planes[NBF_TABLE][NBF_TILE_PANELS];

/* The constants that a version of the loop is compiled for. */
typedef struct super_loop_form {
    nbf_super_form weights;
    bool one_row;
} super_loop_form;

/* What a decoded field is more than its code. */
NBF_INLINE int field_lift(const super_loop_form f) {
    if (f.weights.table) return 128 * LIFTS_BYTES;
    return nbf_is_signed(f.weights.type) ? nbf_code_count(f.weights.type) / 2 : 0;
}

/* Rows share the cost of moving such codes to where the products need no correction afterwards:
 * down to signed bytes, or up to bytes that are 128 too high, for which x has starts. Loading those
 * pays only if several vectors share them. */
NBF_INLINE bool recentres(const super_loop_form f) {
    return (TAKES_SIGNED || (LIFTS_BYTES && DOT_VECTORS > 1)) && !f.one_row && field_lift(f);
}

NBF_INLINE floats second_level(super_planes planes, const nbf_part part, unsigned v) {
    return widen(planes[part][v / PANEL_VECTORS], v % PANEL_VECTORS * LANES, NBF_F16);
}

NBF_INLINE ints block_code(super_planes planes, const nbf_part part, unsigned v, int64_t block,
                           const nbf_type type) {
    return widen_integers(planes[part][v / PANEL_VECTORS],
                          block * NBF_PANEL + v % PANEL_VECTORS * LANES, type);
}

/* `totals` has TILE_VECTORS for each row, and a spare row if their number is odd. */
NBF_INLINE void add_chunk(ints *totals, super_planes planes, bytes table, unsigned vector,
                          int64_t chunk, const nbf_super_pair *x, int rows,
                          const super_loop_form f) {
    const int bits = nbf_bits(f.weights.type), quads = f.weights.block / 4, blocks = 8 / quads;
    const int width = f.weights.table ? 8 : (int)nbf_max(4, bits), slots = f.one_row ? 1 : 2;
    chunk_codes w;
    load_chunk(&w, planes[NBF_CODES], vector, chunk * bits, bits, 8);
    if (f.weights.table) look_up_chunk(&w, table);
    if (recentres(f)) add_to_chunk(&w, 128 * LIFTS_BYTES - field_lift(f));
    arrange(&w, 8);
    ints scales[2][DOT_VECTORS];
    NBF_UNROLL
    for (unsigned i = 0; i < (unsigned)blocks * DOT_VECTORS; i++)
        scales[i / DOT_VECTORS][i % DOT_VECTORS] =
            block_code(planes, NBF_SCALES, vector + i % DOT_VECTORS,
                       chunk * blocks + i / DOT_VECTORS, f.weights.scale_type);

    totals += vector;
    for (int row = 0; row < rows; row += 2, x++, totals += 2 * TILE_VECTORS) {
        ints total[2][DOT_VECTORS];
        NBF_UNROLL
        for (int i = 0; i < slots * DOT_VECTORS; i++)
            total[i / DOT_VECTORS][i % DOT_VECTORS] =
                totals[i / DOT_VECTORS * TILE_VECTORS + i % DOT_VECTORS];
        NBF_UNROLL
        for (int b = 0; b < blocks; b++)
            add_scaled_dots(
                total, &w, x->codes + 4 * chunk + b * quads / 2,
                blocks == 2 ? x->starts16[2 * chunk + b] : x->starts32[chunk], scales[b],
                (dot_form){width, b * quads, quads, recentres(f) && LIFTS_BYTES}, slots);
        NBF_UNROLL
        for (int i = 0; i < slots * DOT_VECTORS; i++)
            totals[i / DOT_VECTORS * TILE_VECTORS + i % DOT_VECTORS] =
                total[i / DOT_VECTORS][i % DOT_VECTORS];
    }
}

/* Moves the totals of DOT_VECTORS vectors into their sums, and leaves them zero. No form has both
 * minimums and a lift, and either is a product of a code for each block with that block's sum of
 * activations. */
NBF_INLINE void close_super_block(floats *sums, ints *totals, super_planes planes, unsigned vector,
                                  const nbf_super_pair *x, int rows, const super_loop_form f) {
    const bool minimums = f.weights.offset_type != NBF_TYPE_DEFAULT;
    const int lift = recentres(f) ? 0 : field_lift(f), slots = f.one_row ? 1 : 2;
    const int pairs = minimums || lift ? NBF_SUPER_BLOCK / f.weights.block / 2 : 0;
    const nbf_part part = minimums ? NBF_OFFSETS : NBF_SCALES;
    const nbf_type type = minimums ? f.weights.offset_type : f.weights.scale_type;
    floats scale[DOT_VECTORS], offset[DOT_VECTORS];
    ints codes[DOT_VECTORS][8];
    NBF_UNROLL
    for (unsigned v = 0; v < DOT_VECTORS; v++) {
        scale[v] = second_level(planes, NBF_SUPER_SCALES, vector + v);
        if (minimums) offset[v] = second_level(planes, NBF_SUPER_OFFSETS, vector + v);
        NBF_UNROLL
        for (int i = 0; i < pairs; i++)
            codes[v][i] = pair_up(block_code(planes, part, vector + v, 2 * i, type),
                                  block_code(planes, part, vector + v, 2 * i + 1, type));
    }
    for (int64_t row = 0, first = vector; row < rows; row += 2, first += 2 * TILE_VECTORS, x++) {
        ints products[2][DOT_VECTORS] = {0};
        NBF_UNROLL
        for (int i = 0; i < pairs; i++) {
            NBF_UNROLL
            for (int j = 0; j < slots * DOT_VECTORS; j++) {
                const int slot = j / DOT_VECTORS, v = j % DOT_VECTORS;
                const int16_t *block_sums = pairs == 8 ? x->sums16[slot] : x->sums32[slot];
                products[slot][v] =
                    add_pair_products(products[slot][v], codes[v][i], block_sums + 2 * i);
            }
        }
        const floats x_scales[] = {splat(x->scale[0]), splat(x->scale[slots - 1])};
        NBF_UNROLL
        for (int j = 0; j < slots * DOT_VECTORS; j++) {
            const int slot = j / DOT_VECTORS, v = j % DOT_VECTORS;
            const int64_t at = first + slot * TILE_VECTORS + v;
            floats value = to_floats(totals[at] - lift * products[slot][v]) * scale[v];
            if (minimums) value = fused(to_floats(products[slot][v]), offset[v], value);
            sums[at] = fused(value, x_scales[slot], sums[at]);
            totals[at] = (ints){0};
        }
    }
}

/* Prefetches for the grids, and moves every plane on to the next super-block. */
NBF_INLINE void next_super_block(super_planes planes, const nbf_super_form f) {
    const int64_t blocks = NBF_SUPER_BLOCK / f.block * NBF_PANEL;
    const size_t steps[NBF_TABLE] = {
        [NBF_CODES] = nbf_stream_bytes(f.type, NBF_SUPER_BLOCK * NBF_PANEL),
        [NBF_SCALES] = nbf_stream_bytes(f.scale_type, blocks),
        [NBF_OFFSETS] = nbf_stream_bytes(f.offset_type, blocks),
        [NBF_SUPER_SCALES] = nbf_stream_bytes(NBF_F16, NBF_PANEL),
        [NBF_SUPER_OFFSETS] = f.offset_type ? nbf_stream_bytes(NBF_F16, NBF_PANEL) : 0};
    NBF_UNROLL
    for (int i = 0; i < NBF_TABLE * NBF_TILE_PANELS; i++) {
        const int part = i / NBF_TILE_PANELS;
        const uint8_t **plane = &planes[part][i % NBF_TILE_PANELS];
        const size_t fetched = part == NBF_CODES ? 0 : steps[part];
        NBF_UNROLL
        for (size_t at = 0; at < fetched; at += NBF_LINE)
            nbf_prefetch(*plane, (int64_t)(4 * steps[part] + at));
        *plane += steps[part];
    }
}

NBF_INLINE void super_loop(const nbf_tile *t, const super_loop_form f) {
    const nbf_weights *w = t->weights;
    const int rows = f.one_row ? 1 : t->rows, pairs = nbf_pairs_of(rows, 1);
    const bytes table = (bytes)load_ints(w->int_table.values) + (uint8_t)field_lift(f);
    super_planes planes;
    NBF_UNROLL
    for (int i = 0; i < NBF_TABLE * NBF_TILE_PANELS; i++)
        planes[i / NBF_TILE_PANELS][i % NBF_TILE_PANELS] =
            nbf_panel_start(w, (nbf_part)(i / NBF_TILE_PANELS), t->panel[i % NBF_TILE_PANELS]);
    floats row_sums[TILE_VECTORS] = {0}, *sums = f.one_row ? row_sums : (floats *)t->sums;
    ints row_totals[TILE_VECTORS] = {0}, all_totals[NBF_TILE_ROWS * TILE_VECTORS];
    if (!f.one_row) memset(all_totals, 0, 2 * (size_t)pairs * sizeof row_totals);

    const unsigned unrolled = f.one_row ? TILE_VECTORS : 0; /* so that its sums stay in registers */
    const nbf_super_pair *x = t->x;
    for (int64_t left = w->k / NBF_SUPER_BLOCK; left > 0; left--, x += pairs) {
        for (int64_t chunk = 0; chunk < NBF_SUPER_BLOCK / NBF_CHUNK; chunk++) {
            NBF_UNROLL
            for (unsigned v = 0; v < unrolled; v += DOT_VECTORS)
                add_chunk(row_totals, planes, table, v, chunk, x, 1, f);
            for (unsigned v = unrolled; v < TILE_VECTORS; v += DOT_VECTORS)
                add_chunk(all_totals, planes, table, v, chunk, x, rows, f);
        }
        NBF_UNROLL
        for (unsigned v = 0; v < unrolled; v += DOT_VECTORS)
            close_super_block(sums, row_totals, planes, v, x, 1, f);
        for (unsigned v = unrolled; v < TILE_VECTORS; v += DOT_VECTORS)
            close_super_block(sums, all_totals, planes, v, x, rows, f);
        next_super_block(planes, f.weights);
    }
    if (f.one_row) store_row_sums(t, row_sums);
}

NBF_INLINE void super_versions(const nbf_tile *t, const bool one_row) {
    switch (t->weights->super_form) {
    case NBF_Q2_K: super_loop(t, (super_loop_form){nbf_super_forms[NBF_Q2_K], one_row}); break;
    case NBF_Q3_K: super_loop(t, (super_loop_form){nbf_super_forms[NBF_Q3_K], one_row}); break;
    case NBF_Q4_K: super_loop(t, (super_loop_form){nbf_super_forms[NBF_Q4_K], one_row}); break;
    case NBF_Q5_K: super_loop(t, (super_loop_form){nbf_super_forms[NBF_Q5_K], one_row}); break;
    case NBF_Q6_K: super_loop(t, (super_loop_form){nbf_super_forms[NBF_Q6_K], one_row}); break;
    default: super_loop(t, (super_loop_form){nbf_super_forms[NBF_IQ4_XS], one_row}); break;
    }
}

NBF_MAYBE_UNUSED static void super_one_row(const nbf_tile *t) { super_versions(t, true); }
static void super_rows(const nbf_tile *t) { super_versions(t, false); }

#endif
