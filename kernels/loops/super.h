/* The kernel for whole super-blocks. As in the integer kernel, a chunk stands still while the rows
 * pass by, but its products are scaled and summed in integers. Floats, the minimums and the
 * compensation for zero points come in once for every 256 values of K. */
#ifndef NBF_LOOPS_SUPER_H
#define NBF_LOOPS_SUPER_H

#include "kernels/loops/dots.h"

/* The super-block in hand. Its grids are merged. */
typedef struct super_planes {
    const uint8_t *codes[NBF_TILE_PANELS], *grids[NBF_TILE_PANELS];
} super_planes;

/* Where a part's entries start among those grids. The part after the last gives their length. */
NBF_INLINE int64_t place_of(const nbf_part part, const nbf_super_type f) {
    const int64_t entries = NBF_SUPER_BLOCK / f.block * NBF_PANEL;
    const size_t scales = nbf_stream_bytes(f.scale_type, entries),
                 offsets = nbf_stream_bytes(f.offset_type, entries),
                 level = nbf_stream_bytes(NBF_F16, NBF_PANEL);
    return (int64_t)((part > NBF_SCALES ? scales : 0) + (part > NBF_OFFSETS ? offsets : 0) +
                     (part > NBF_SUPER_SCALES ? level : 0) +
                     (part > NBF_SUPER_OFFSETS && offsets ? level : 0));
}

/* The constants that a variant of the loop is compiled for. */
typedef struct super_variant {
    nbf_super_type weights;
    bool one_row;
} super_variant;

/* The decoded field that stands for 0. */
NBF_INLINE int field_zero_point(const super_variant f) {
    if (f.weights.table) return byte_zero_point();
    return nbf_is_signed(f.weights.type) ? nbf_code_count(f.weights.type) / 2 : 0;
}

/* Where that is taken out of the products again. */
typedef enum correction {
    AT_THE_END, /* by close_super_block */
    LOWERED,    /* the codes are made signed; rows share that cost */
    FROM_128,   /* it is raised to 128; several vectors must share the compensation's loads */
    FROM_HALVES /* from half_compensation, which lets twice as many products add up in int16 */
} correction;

NBF_INLINE correction correction_of(const super_variant f) {
    if (multiplies(PAIRED_PRODUCTS)) return f.weights.type == NBF_I6 ? FROM_HALVES : AT_THE_END;
    if (f.one_row || !field_zero_point(f)) return AT_THE_END;
    if (multiplies(SIGNED_PRODUCTS)) return LOWERED;
    return DOT_VECTORS > 1 ? FROM_128 : AT_THE_END;
}

NBF_INLINE const int32_t *compensation_of(const nbf_super_pair *x, int64_t block,
                                          const super_variant f) {
    if (correction_of(f) == FROM_HALVES) return (const void *)x->half_compensation[block];
    return f.weights.block == 16 ? x->compensation16[block] : x->compensation32[block];
}

NBF_INLINE floats second_level(const super_planes *planes, const nbf_part part, unsigned v,
                               const super_variant f) {
    return widen(planes->grids[v / PANEL_VECTORS] + place_of(part, f.weights),
                 v % PANEL_VECTORS * LANES, NBF_F16);
}

/* The first level of a block's scale or offset. */
NBF_INLINE ints block_code(const super_planes *planes, const nbf_part part, unsigned v,
                           int64_t block, const super_variant f) {
    return widen_integers(planes->grids[v / PANEL_VECTORS] + place_of(part, f.weights),
                          block * NBF_PANEL + v % PANEL_VECTORS * LANES,
                          part == NBF_SCALES ? f.weights.scale_type : f.weights.offset_type);
}

/* The quads that stand still at once. Paired products of whole bytes keep both a code and its
 * magnitude, so only half a chunk of those fits the registers. */
NBF_INLINE int quads_held(const super_variant f) {
    return multiplies(PAIRED_PRODUCTS) && f.weights.table && !f.one_row ? 4 : 8;
}

NBF_INLINE void decode_quads(chunk_codes *w, const super_planes *planes, bytes table,
                             unsigned vector, uint64_t first, const super_variant f) {
    const int bits = nbf_bits(f.weights.type), quads = quads_held(f);
    load_chunk(w, planes->codes, vector, (int64_t)(first * (uint64_t)bits / 8), bits, quads, false);
    if (f.weights.table) look_up_chunk(w, table, quads);
    if (correction_of(f) == LOWERED) add_to_chunk(w, -field_zero_point(f));
    if (correction_of(f) == FROM_128) add_to_chunk(w, 128 - field_zero_point(f));
    arrange(w, quads);
}

/* Takes the rows past the quads that are held, from quad `first` of the super-block on. `totals`
 * has TILE_VECTORS for each row, and a spare row if their number is odd. */
NBF_INLINE void add_quads_to_totals(ints *totals, const super_planes *planes, bytes table,
                                    unsigned vector, uint64_t first, const nbf_super_pair *x,
                                    int rows, const super_variant f) {
    const int quads = (int)nbf_min(quads_held(f), f.weights.block / 4),
              blocks = quads_held(f) / quads;
    const int width = f.weights.table ? 8 : (int)nbf_max(4, nbf_bits(f.weights.type));
    const int slots = f.one_row ? 1 : 2;
    const int64_t block = (int64_t)(4 * first / (uint64_t)f.weights.block);
    chunk_codes w;
    ints scales[2][DOT_VECTORS];
    decode_quads(&w, planes, table, vector, first, f);
    NBF_UNROLL
    for (unsigned i = 0; i < (unsigned)blocks * DOT_VECTORS; i++) {
        const ints scale =
            block_code(planes, NBF_SCALES, vector + i % DOT_VECTORS, block + i / DOT_VECTORS, f);
        scales[i / DOT_VECTORS][i % DOT_VECTORS] =
            multiplies(PAIRED_PRODUCTS) ? pair_up(scale, scale) : scale;
    }

    totals += vector;
    for (int row = 0; row < rows; row += 2, x++, totals += 2 * TILE_VECTORS) {
        ints total[2][DOT_VECTORS];
        NBF_UNROLL
        for (int i = 0; i < slots * DOT_VECTORS; i++)
            total[i / DOT_VECTORS][i % DOT_VECTORS] =
                totals[i / DOT_VECTORS * TILE_VECTORS + i % DOT_VECTORS];
        NBF_UNROLL
        for (int b = 0; b < blocks; b++)
            add_scaled_dots(total, &w, x->codes + first / 2 + b * quads / 2,
                            compensation_of(x, block + b, f), scales[b],
                            (dot_variant){width, b * quads, quads, correction_of(f) >= FROM_128},
                            slots);
        NBF_UNROLL
        for (int i = 0; i < slots * DOT_VECTORS; i++)
            totals[i / DOT_VECTORS * TILE_VECTORS + i % DOT_VECTORS] =
                total[i / DOT_VECTORS][i % DOT_VECTORS];
    }
}

/* What ends a super-block, for DOT_VECTORS vectors. No type has both minimums and a zero point,
 * and either is a product of a code for each block with that block's sum of activations. */
typedef struct closing {
    floats scale[DOT_VECTORS], offset[DOT_VECTORS];
    ints codes[DOT_VECTORS][8]; /* in pairs */
} closing;

NBF_INLINE int closing_zero_point(const super_variant f) {
    return correction_of(f) == AT_THE_END ? field_zero_point(f) : 0;
}

NBF_INLINE nbf_part closing_part(const super_variant f) {
    return f.weights.offset_type ? NBF_OFFSETS : NBF_SCALES;
}

NBF_INLINE int closing_pairs(const super_variant f) {
    return f.weights.offset_type || closing_zero_point(f) ? NBF_SUPER_BLOCK / f.weights.block / 2
                                                          : 0;
}

/* Moves the totals of those vectors into their sums, and leaves them zero. */
NBF_INLINE void close_rows(floats *sums, ints *totals, const closing *ends, const nbf_super_pair *x,
                           int rows, const int slots, const super_variant f) {
    const int pairs = closing_pairs(f);
    for (int64_t row = 0, first = 0; row < rows; row += 2, first += 2 * TILE_VECTORS, x++) {
        ints products[2][DOT_VECTORS] = {0};
        NBF_UNROLL
        for (int i = 0; i < pairs; i++) {
            NBF_UNROLL
            for (int j = 0; j < slots * DOT_VECTORS; j++) {
                const int slot = j / DOT_VECTORS, v = j % DOT_VECTORS;
                const int16_t *block_sums = pairs == 8 ? x->sums16[slot] : x->sums32[slot];
                products[slot][v] =
                    add_pair_products(products[slot][v], ends->codes[v][i], block_sums + 2 * i);
            }
        }
        const floats x_scales[] = {splat(x->scale[0]), splat(x->scale[slots - 1])};
        NBF_UNROLL
        for (int j = 0; j < slots * DOT_VECTORS; j++) {
            const int slot = j / DOT_VECTORS, v = j % DOT_VECTORS;
            const int64_t at = first + slot * TILE_VECTORS + v;
            floats value =
                to_floats(totals[at] - closing_zero_point(f) * products[slot][v]) * ends->scale[v];
            if (f.weights.offset_type)
                value = fused(to_floats(products[slot][v]), ends->offset[v], value);
            sums[at] = fused(value, x_scales[slot], sums[at]);
            totals[at] = (ints){0};
        }
    }
}

NBF_INLINE void close_super_block(floats *sums, ints *totals, const super_planes *planes,
                                  unsigned vector, const nbf_super_pair *x, int rows,
                                  const super_variant f) {
    closing ends;
    NBF_UNROLL
    for (unsigned v = 0; v < DOT_VECTORS; v++) {
        ends.scale[v] = second_level(planes, NBF_SUPER_SCALES, vector + v, f);
        if (f.weights.offset_type)
            ends.offset[v] = second_level(planes, NBF_SUPER_OFFSETS, vector + v, f);
        NBF_UNROLL
        for (int i = 0; i < closing_pairs(f); i++)
            ends.codes[v][i] =
                pair_up(block_code(planes, closing_part(f), vector + v, 2 * i, f),
                        block_code(planes, closing_part(f), vector + v, 2 * i + 1, f));
    }
    close_rows(sums + vector, totals + vector, &ends, x, rows, f.one_row ? 1 : 2, f);
}

/* The grids are fetched five super-blocks ahead: on Zen 4, two are up to a tenth slower. */
NBF_INLINE void next_super_block(super_planes *planes, const nbf_super_type f) {
    const int64_t merged_bytes = place_of(NBF_TABLE, f);
    NBF_UNROLL
    for (int i = 0; i < NBF_TILE_PANELS; i++) {
        NBF_UNROLL
        for (int64_t at = 0; at < merged_bytes; at += NBF_LINE)
            nbf_prefetch(planes->grids[i], 5 * merged_bytes + at);
        planes->grids[i] += merged_bytes;
        planes->codes[i] += nbf_stream_bytes(f.type, NBF_SUPER_BLOCK * NBF_PANEL);
    }
}

NBF_INLINE void super_loop(const nbf_tile *t, const super_variant f) {
    const nbf_weights *w = t->weights;
    const int rows = f.one_row ? 1 : t->rows, pairs = f.one_row ? 1 : nbf_pairs_of(t->x_rows, 1);
    const bytes table = table_plus(w, field_zero_point(f));
    super_planes planes;
    NBF_UNROLL
    for (int i = 0; i < NBF_TILE_PANELS; i++) {
        planes.codes[i] = nbf_panel_start(w, NBF_CODES, t->panel[i]);
        planes.grids[i] = nbf_panel_start(w, NBF_SCALES, t->panel[i]);
    }
    floats row_sums[TILE_VECTORS], *sums = f.one_row ? row_sums : (floats *)t->sums;
    if (f.one_row) load_row_sums(row_sums, t);
    ints row_totals[TILE_VECTORS] = {0}, all_totals[NBF_TILE_ROWS * TILE_VECTORS];
    if (!f.one_row) memset(all_totals, 0, (size_t)nbf_round_up(rows, 2) * sizeof row_totals);

    const unsigned unrolled = f.one_row ? TILE_VECTORS : 0; /* so that its sums stay in registers */
    const nbf_super_pair *x = t->x;
    for (int64_t left = w->k / NBF_SUPER_BLOCK; left > 0; left--, x += pairs) {
        for (uint64_t quad = 0; quad < NBF_SUPER_BLOCK / 4; quad += (uint64_t)quads_held(f)) {
            NBF_UNROLL
            for (unsigned v = 0; v < unrolled; v += DOT_VECTORS)
                add_quads_to_totals(row_totals, &planes, table, v, quad, x, 1, f);
            for (unsigned v = unrolled; v < TILE_VECTORS; v += DOT_VECTORS)
                add_quads_to_totals(all_totals, &planes, table, v, quad, x, rows, f);
        }
        NBF_UNROLL
        for (unsigned v = 0; v < unrolled; v += DOT_VECTORS)
            close_super_block(sums, row_totals, &planes, v, x, 1, f);
        for (unsigned v = unrolled; v < TILE_VECTORS; v += DOT_VECTORS)
            close_super_block(sums, all_totals, &planes, v, x, rows, f);
        next_super_block(&planes, f.weights);
    }
    if (f.one_row) store_row_sums(t, row_sums);
}

NBF_INLINE void super_variants(const nbf_tile *t, const bool one_row) {
    switch (t->weights->super_type) {
    case NBF_Q2_K: super_loop(t, (super_variant){nbf_super_types[NBF_Q2_K], one_row}); break;
    case NBF_Q3_K: super_loop(t, (super_variant){nbf_super_types[NBF_Q3_K], one_row}); break;
    case NBF_Q4_K: super_loop(t, (super_variant){nbf_super_types[NBF_Q4_K], one_row}); break;
    case NBF_Q5_K: super_loop(t, (super_variant){nbf_super_types[NBF_Q5_K], one_row}); break;
    case NBF_Q6_K: super_loop(t, (super_variant){nbf_super_types[NBF_Q6_K], one_row}); break;
    default: super_loop(t, (super_variant){nbf_super_types[NBF_IQ4_XS], one_row}); break;
    }
}

NBF_MAYBE_UNUSED static void super_one_row(const nbf_tile *t) { super_variants(t, true); }
NBF_MAYBE_UNUSED static void super_rows(const nbf_tile *t) { super_variants(t, false); }

#endif
