/* The kernel for whole super-blocks. As in the integer kernel, a chunk stands still while the rows
 * pass by, but its products are scaled and summed in integers. Floats, the minimums and the
 * compensation for zero points come in once for every 256 values of K. */
#ifndef NBF_LOOPS_SUPER_H
#define NBF_LOOPS_SUPER_H

#include "kernels/loops/dots.h"

/* The super-block in hand. Its grids are merged. */
typedef struct super_planes {
    const uint8_t *codes[NBF_TILE_PANELS], *grids[NBF_TILE_PANELS];
    bytes table; /* with the zero point */
    float unit;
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
    bool loud; /* pairs of products are widened one by one: see NBF_QUIET_SUM */
} super_variant;

/* Whether paired products take a table counting up from zero, and not as signed bytes. */
NBF_INLINE bool is_raised(const nbf_super_type f) {
    return multiplies(PAIRED_PRODUCTS) && f.reach && f.reach < 64;
}

/* The decoded field that stands for 0. */
NBF_INLINE int field_zero_point(const super_variant f) {
    if (is_raised(f.weights)) return f.weights.reach < 32 ? 32 : 64;
    if (f.weights.reach) return byte_zero_point();
    return nbf_is_signed(f.weights.type) ? nbf_code_count(f.weights.type) / 2 : 0;
}

/* As in dot_variant. */
NBF_INLINE int field_width(const super_variant f) {
    const int largest = f.weights.reach ? f.weights.reach + field_zero_point(f)
                                        : nbf_code_count(f.weights.type) - 1;
    return largest > 127 ? 8 : 32 - __builtin_clz((unsigned)largest | 15);
}

/* Whether a pair of rows, or a last one, needs the loud variant for its super-block. */
NBF_INLINE bool is_loud(const nbf_super_pair *x, const super_variant f) {
    return field_zero_point(f) == 64 && (x->loud[0] | x->loud[1]);
}

/* Where the zero point is taken out of the products again. */
typedef enum correction {
    AT_THE_END, /* by close_super_block */
    LOWERED,    /* the codes are made signed; rows share that cost */
    FROM_128,   /* it is raised to 128; several vectors must share the compensation's loads */
    FROM_HALVES /* from the halves' compensation, which lets more products add up in int16 */
} correction;

NBF_INLINE correction correction_of(const super_variant f) {
    if (multiplies(PAIRED_PRODUCTS))
        return field_zero_point(f) >= 32 && !f.loud ? FROM_HALVES : AT_THE_END;
    if (f.one_row || !field_zero_point(f)) return AT_THE_END;
    if (multiplies(SIGNED_PRODUCTS)) return LOWERED;
    return DOT_VECTORS > 1 ? FROM_128 : AT_THE_END;
}

/* The quads that are decoded together. Half a chunk of two vectors is a tenth faster on Zen 3 than
 * a whole chunk of one, since each activation is loaded half as often. One row takes its fields
 * from their lines as it goes, so it needs no more registers for a whole chunk. */
NBF_INLINE int quads_together(const super_variant f) {
    /* Paired products of whole bytes keep both a code and its magnitude. */
    if (multiplies(PAIRED_PRODUCTS) && field_width(f) == 8 && !f.one_row) return 2;
    return f.one_row && !f.weights.reach && correction_of(f) != FROM_HALVES ? 8 : quads_held();
}

NBF_INLINE int quads_in_dot(const super_variant f) {
    return (int)nbf_min(quads_together(f), f.weights.block / 4);
}

/* The block of that length in which a chunk has quad `first`. */
NBF_INLINE uint64_t block_at(uint64_t chunk, const int first, const int length) {
    return length == NBF_CHUNK ? chunk : 2 * chunk + (uint64_t)first / 4;
}

NBF_INLINE const int32_t *compensation_of(const nbf_super_pair *x, uint64_t chunk, const int first,
                                          const super_variant f) {
    const uint64_t half = block_at(chunk, first, 16);
    if (correction_of(f) != FROM_HALVES)
        return f.weights.block == 16 ? x->compensation16[half] : x->compensation32[chunk];
    return (const void *)(field_zero_point(f) == 32 ? x->half_compensation32[half]
                                                    : x->half_compensation64[half]);
}

/* Adds one such product to `totals`, from quad `first` of that chunk on. */
NBF_INLINE void add_block_dots(ints *totals, const chunk_codes *w, const nbf_super_pair *x,
                               uint64_t chunk, const int first, const ints *scales, const int slots,
                               const super_variant f) {
    add_scaled_dots(
        totals, w, x->codes + 4 * chunk + first / 2, compensation_of(x, chunk, first, f), scales,
        (dot_variant){field_width(f), first, quads_in_dot(f), correction_of(f) >= FROM_128}, slots);
}

/* A block's entries for the panel of vector v. */
NBF_INLINE const uint8_t *entries_of(const super_planes *planes, const nbf_part part, unsigned v,
                                     uint64_t block, const super_variant f) {
    const nbf_type type = part == NBF_SCALES ? f.weights.scale_type : f.weights.offset_type;
    return planes->grids[v / PANEL_VECTORS] + place_of(part, f.weights) +
           block * nbf_stream_bytes(type, NBF_PANEL);
}

NBF_INLINE floats second_level(const super_planes *planes, const nbf_part part, unsigned v,
                               const super_variant f) {
    return widen(entries_of(planes, part, v, 0, f), v % PANEL_VECTORS * LANES, NBF_F16);
}

/* Takes the rows past the quads of a chunk that are decoded, from `first` on. `totals` has
 * TILE_VECTORS for each row, and a spare row if their number is odd. */
NBF_INLINE void pass_quads(ints *totals, const chunk_codes *w, const super_planes *planes,
                           unsigned vector, uint64_t chunk, const int first,
                           const nbf_super_pair *x, int rows, const super_variant f) {
    const int held = quads_together(f), quads = quads_in_dot(f), slots = f.one_row ? 1 : 2;
    ints scales[2][DOT_VECTORS];
    NBF_UNROLL
    for (int i = 0; i < held / quads * DOT_VECTORS; i++) {
        const unsigned v = vector + (unsigned)i % DOT_VECTORS;
        const uint64_t block = block_at(chunk, first + i / DOT_VECTORS * quads, f.weights.block);
        scales[i / DOT_VECTORS][i % DOT_VECTORS] =
            load_dot_scales(entries_of(planes, NBF_SCALES, v, block, f), v % PANEL_VECTORS * LANES,
                            f.weights.scale_type);
    }

    totals += vector;
    for (int row = 0; row < rows; row += 2, x++, totals += 2 * TILE_VECTORS) {
        NBF_UNROLL
        for (int i = 0; i < held / quads; i++)
            add_block_dots(totals, w, x, chunk, first + i * quads, scales[i], slots, f);
    }
}

NBF_INLINE void add_chunk_to_totals(ints *totals, const super_planes *planes, unsigned vector,
                                    uint64_t chunk, const nbf_super_pair *x, int rows,
                                    const super_variant f) {
    const int bits = nbf_bits(f.weights.type), held = quads_together(f);
    chunk_codes w;
    load_chunk(&w, planes->codes, vector, (int64_t)chunk * bits, bits, 8, false);
    NBF_UNROLL
    for (int first = 0; first < 8; first += held) {
        if (f.weights.reach) look_up_chunk(&w, planes->table, first, held);
        if (correction_of(f) == LOWERED) add_to_chunk(&w, -field_zero_point(f), 8);
        if (correction_of(f) == FROM_128) add_to_chunk(&w, 128 - field_zero_point(f), 8);
        arrange(&w, 8);
        pass_quads(totals, &w, planes, vector, chunk, first, x, rows, f);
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
    const nbf_type type = f.weights.offset_type ? f.weights.offset_type : f.weights.scale_type;
    closing ends;
    NBF_UNROLL
    for (unsigned i = 0; i < DOT_VECTORS; i++) {
        const unsigned v = vector + i;
        ends.scale[i] = second_level(planes, NBF_SUPER_SCALES, v, f);
        if (f.weights.reach) ends.scale[i] *= planes->unit;
        if (f.weights.offset_type) ends.offset[i] = second_level(planes, NBF_SUPER_OFFSETS, v, f);
        NBF_UNROLL
        for (int pair = 0; pair < closing_pairs(f); pair++)
            ends.codes[i][pair] =
                load_entry_pairs(entries_of(planes, closing_part(f), v, 2 * (uint64_t)pair, f),
                                 v % PANEL_VECTORS * LANES, type);
    }
    close_rows(sums + vector, totals + vector, &ends, x, rows, f.one_row ? 1 : 2, f);
}

NBF_INLINE void next_super_block(super_planes *planes, const nbf_super_type f) {
    const int64_t merged_bytes = place_of(NBF_TABLE, f);
    NBF_UNROLL
    for (int i = 0; i < NBF_TILE_PANELS; i++) {
        NBF_UNROLL
        for (int64_t at = 0; at < merged_bytes; at += NBF_LINE)
            nbf_prefetch(planes->grids[i], SUPER_BLOCKS_AHEAD * merged_bytes + at);
        planes->grids[i] += merged_bytes;
        planes->codes[i] += nbf_stream_bytes(f.type, NBF_SUPER_BLOCK * NBF_PANEL);
    }
}

NBF_INLINE void run_super_block(floats *sums, ints *totals, const super_planes *planes,
                                const nbf_super_pair *x, int rows, const super_variant f) {
    const unsigned unrolled = f.one_row ? TILE_VECTORS : 0; /* so that its sums stay in registers */
    for (uint64_t chunk = 0; chunk < NBF_SUPER_BLOCK / NBF_CHUNK; chunk++) {
        NBF_UNROLL
        for (unsigned v = 0; v < unrolled; v += DOT_VECTORS)
            add_chunk_to_totals(totals, planes, v, chunk, x, 1, f);
        for (unsigned v = unrolled; v < TILE_VECTORS; v += DOT_VECTORS)
            add_chunk_to_totals(totals, planes, v, chunk, x, rows, f);
    }
    NBF_UNROLL
    for (unsigned v = 0; v < unrolled; v += DOT_VECTORS)
        close_super_block(sums, totals, planes, v, x, 1, f);
    for (unsigned v = unrolled; v < TILE_VECTORS; v += DOT_VECTORS)
        close_super_block(sums, totals, planes, v, x, rows, f);
}

/* Takes each run of rows that are all loud or all quiet. Nearly always, there is one. */
NBF_INLINE void run_rows_alike(floats *sums, ints *totals, const super_planes *planes,
                               const nbf_super_pair *x, int rows, const super_variant f) {
    for (int top = 0, end = 2; top < rows; top = end, end += 2) {
        const bool loud = is_loud(x + top / 2, f);
        while (end < rows && is_loud(x + end / 2, f) == loud) end += 2;
        if (loud)
            run_super_block(sums + top * TILE_VECTORS, totals, planes, x + top / 2, end - top,
                            (super_variant){f.weights, f.one_row, true});
        else
            run_super_block(sums + top * TILE_VECTORS, totals, planes, x + top / 2, end - top, f);
        if (f.one_row) return;
    }
}

NBF_INLINE void super_loop(const nbf_tile *t, const super_variant f) {
    const nbf_weights *w = t->weights;
    const int rows = f.one_row ? 1 : t->rows, pairs = f.one_row ? 1 : nbf_pairs_of(t->x_rows, 1);
    super_planes planes = {.table = table_plus(w, field_zero_point(f)), .unit = w->int_table.unit};
    NBF_UNROLL
    for (int i = 0; i < NBF_TILE_PANELS; i++) {
        planes.codes[i] = nbf_panel_start(w, NBF_CODES, t->panel[i]);
        planes.grids[i] = nbf_panel_start(w, NBF_SCALES, t->panel[i]);
    }
    floats row_sums[TILE_VECTORS], *sums = f.one_row ? row_sums : (floats *)t->sums;
    if (f.one_row) load_row_sums(row_sums, t);
    ints row_totals[TILE_VECTORS] = {0}, all_totals[NBF_TILE_ROWS * TILE_VECTORS];
    ints *totals = f.one_row ? row_totals : all_totals;
    if (!f.one_row) memset(all_totals, 0, (size_t)nbf_round_up(rows, 2) * sizeof row_totals);

    const nbf_super_pair *x = t->x;
    for (int64_t left = w->k / NBF_SUPER_BLOCK; left > 0; left--, x += pairs) {
        if (field_zero_point(f) == 64)
            run_rows_alike(sums, totals, &planes, x, rows, f);
        else
            run_super_block(sums, totals, &planes, x, rows, f);
        next_super_block(&planes, f.weights);
    }
    if (f.one_row) store_row_sums(t, row_sums);
}

NBF_INLINE void super_type_loop(const nbf_tile *t, const int type, const bool one_row) {
    super_loop(t, (super_variant){nbf_super_types[type], one_row, false});
}

NBF_INLINE void super_variants(const nbf_tile *t, const bool one_row) {
    switch (t->weights->super_type) {
    case NBF_Q2_K: super_type_loop(t, NBF_Q2_K, one_row); break;
    case NBF_Q3_K: super_type_loop(t, NBF_Q3_K, one_row); break;
    case NBF_Q4_K: super_type_loop(t, NBF_Q4_K, one_row); break;
    case NBF_Q5_K: super_type_loop(t, NBF_Q5_K, one_row); break;
    case NBF_Q6_K: super_type_loop(t, NBF_Q6_K, one_row); break;
    case NBF_IQ1_S: super_type_loop(t, NBF_IQ1_S, one_row); break;
    case NBF_IQ1_M: super_type_loop(t, NBF_IQ1_M, one_row); break;
    case NBF_IQ2_XXS: super_type_loop(t, NBF_IQ2_XXS, one_row); break;
    case NBF_IQ2_S: super_type_loop(t, NBF_IQ2_S, one_row); break;
    case NBF_IQ3: super_type_loop(t, NBF_IQ3, one_row); break;
    default: super_type_loop(t, NBF_IQ4_XS, one_row); break;
    }
}

NBF_MAYBE_UNUSED static void super_one_row(const nbf_tile *t) { super_variants(t, true); }
NBF_MAYBE_UNUSED static void super_rows(const nbf_tile *t) { super_variants(t, false); }

#endif
