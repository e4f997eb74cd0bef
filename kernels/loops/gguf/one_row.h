/* One row of int8 by GGUF's blocks where they lie, with the bits that packed weights give. Their
 * codes go from memory to the dot products in registers. */
#ifndef NBF_LOOPS_GGUF_ONE_ROW_H
#define NBF_LOOPS_GGUF_ONE_ROW_H

#include "kernels/loops/gguf/reader.h"
#include "kernels/loops/super.h"

NBF_INLINE void read_codes(chunk_codes *w, reader *r, bytes table, const int chunk,
                           const block_form f) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) read_chunk(w->quad[v], r + v, chunk, f);
    if (f.table) look_up_chunk(w, table, 8);
    if (f.type == NBF_I8 && byte_zero_point()) make_unsigned(w, 8);
    arrange(w, 8);
}

NBF_INLINE int width_of(const block_form f) {
    return f.table ? f.table : (int)nbf_max(4, nbf_bits(f.type));
}

NBF_INLINE void add_super_block(floats *sums, reader *r, bytes table, const nbf_super_pair *x,
                                const block_form f) {
    const super_variant s = {nbf_super_types[f.super_type], true};
    const int quads = f.block / 4;
    ints totals[2][DOT_VECTORS] = {0};
    NBF_UNROLL
    for (int c = 0; c < NBF_SUPER_BLOCK / NBF_CHUNK; c++) {
        chunk_codes w;
        read_codes(&w, r, table, c, f);
        NBF_UNROLL
        for (int first = 0; first < 8; first += quads) {
            const int block = (8 * c + first) / quads;
            ints scales[DOT_VECTORS];
            NBF_UNROLL
            for (int v = 0; v < DOT_VECTORS; v++)
                scales[v] = multiplies(PAIRED_PRODUCTS)
                                ? entry_pair(r + v, NBF_SCALES, block, block, f)
                                : entry_of(r + v, NBF_SCALES, block, f);
            add_scaled_dots(
                totals, &w, x->codes + 4 * c + first / 2, compensation_of(x, block, s), scales,
                (dot_variant){width_of(f), first, quads, correction_of(s) >= FROM_128}, 1);
        }
    }
    closing ends;
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        ends.scale[v] = factor_of(r + v, NBF_SUPER_SCALES, 0, f);
        if (f.offset_type) ends.offset[v] = factor_of(r + v, NBF_SUPER_OFFSETS, 0, f);
        NBF_UNROLL
        for (int i = 0; i < closing_pairs(s); i++)
            ends.codes[v][i] = entry_pair(r + v, closing_part(s), 2 * i, 2 * i + 1, f);
    }
    close_rows(sums, totals[0], &ends, x, 1, s);
}

NBF_INLINE void add_plain_block(floats *sums, reader *r, bytes table, int zero_point,
                                const nbf_pair *x, const block_form f) {
    const int quads = nbf_chunk_of(f.block) / 4;
    const floats midpoint = splat((float)nbf_midpoint(nbf_wide_type(f.type)));
    floats scale[DOT_VECTORS], offset[DOT_VECTORS];
    NBF_UNROLL
    for (int c = 0; c < f.values / NBF_CHUNK; c++) {
        chunk_codes w;
        read_codes(&w, r, table, c, f);
        NBF_UNROLL
        for (int first = 0; first < 8; first += quads, x++) {
            const int k = c * NBF_CHUNK + 4 * first;
            const int32_t compensation[2] = {(x->compensation4[0] >> 3) * zero_point};
            ints dot[2][DOT_VECTORS];
            dot_slots(
                dot, &w, x->codes,
                nbf_bits(f.type) == 4 && !f.table ? x->compensation4 : compensation,
                (dot_variant){width_of(f), first, quads, width_of(f) < 8 || byte_zero_point()}, 1);
            NBF_UNROLL
            for (int v = 0; v < DOT_VECTORS; v++) {
                if (k % f.block == 0) scale[v] = factor_of(r + v, NBF_SCALES, k / f.block, f);
                sums[v] = fused(to_floats(dot[0][v]) * scale[v], splat(x->scale[0]), sums[v]);
                if (!f.offset_type) continue;
                offset[v] = factor_of(r + v, NBF_OFFSETS, 0, f);
                sums[v] = fused(shift_of(scale[v], offset[v], midpoint, NBF_OFFSET_ADDED),
                                splat(x->sum[0]), sums[v]);
            }
        }
    }
}

NBF_INLINE void blocks_loop(const void *work, const block_form f) {
    const nbf_tile *t = work;
    const nbf_weights *w = t->weights;
    const int64_t blocks = w->k / f.values, stride = w->row_bytes;
    const int zero_point = width_of(f) == 8 ? byte_zero_point()
                           : f.table        ? -w->int_table.lowest
                                            : zero_point_of(&w->tensor);
    const bytes table = table_plus(w, zero_point);
    const unsigned vectors = t->panel[0] == t->panel[1] ? PANEL_VECTORS : TILE_VECTORS;
    for (unsigned v = 0; v < vectors; v += DOT_VECTORS) {
        const int64_t row = t->panel[v / PANEL_VECTORS] * NBF_PANEL + v % PANEL_VECTORS * LANES;
        reader r[DOT_VECTORS];
        floats sums[DOT_VECTORS] = {0};
        const void *x = t->x;
        NBF_UNROLL
        for (int i = 0; i < DOT_VECTORS; i++)
            aim_reader(r + i, w->blocks + (row + i * LANES) * stride, stride, 0, f);
        for (int64_t left = blocks; left > 0; left--) {
            NBF_UNROLL
            for (int i = 0; i < DOT_VECTORS; i++) start_block(r + i, f);
            if (is_super(f)) {
                add_super_block(sums, r, table, x, f);
                x = (const nbf_super_pair *)x + 1;
            } else {
                add_plain_block(sums, r, table, zero_point, x, f);
                x = (const nbf_pair *)x + f.values / nbf_chunk_of(f.block);
            }
            NBF_UNROLL
            for (int i = 0; i < DOT_VECTORS; i++) end_block(r + i, f);
        }
        memcpy(&t->sums[0][v * LANES], sums, sizeof sums);
    }
}

static bool gguf_one_row(const nbf_tile *t) {
    return with_form(blocks_loop, t, t->weights->ggml_type);
}

#endif
