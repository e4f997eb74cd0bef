/* sums += weights * V, for many rows. The lanes go along a head. */
#ifndef NBF_LOOPS_VALUES_H
#define NBF_LOOPS_VALUES_H

#include "kernels/loops/attention/softmax.h"
#include "kernels/loops/attention/strips.h"

#ifdef INT16_PRODUCTS
#include "kernels/loops/attention/rounding.h"
#endif

typedef struct mixing {
    panel_line lines[NBF_TILE_KEYS];
    const nbf_attention_tile *t;
    int depth; /* in words */
    int first_value;
    prefetcher ahead;
    float units[NBF_MOST_TILE_ROWS]; /* of integer weights */
} mixing;

/* Line `i` of the panel that is number `part` of its block. */
NBF_INLINE void widen_line(ints *line, const nbf_cache_tile *c, int i, int offset, bytes table,
                           const int part, cache_variant variant) {
#ifdef INT16_PRODUCTS
    if (variant.integer) {
        const uint8_t *const *keys = c->key + i + (i & -LANES);
        zip_shorts(
            line, (shorts)block_vector(open_at(keys[0] + offset, table, variant), part, variant),
            (shorts)block_vector(open_at(keys[LANES] + offset, table, variant), part, variant));
        return;
    }
#endif
    read_line(line, open_at(c->key[i] + offset, table, variant), part, variant);
}

NBF_INLINE void mix_strip(void *context, int top, const int rows) {
    mixing *m = context;
    const nbf_attention_tile *t = m->t;
    const int room = t->v.room, real_rows = t->rows - top;
    float *sums = t->state.sums + top * room + m->first_value;
    strip_totals totals;
    prefetch_step(&m->ahead);
    multiply_strip(totals, t->scores[top], NBF_TILE_KEYS, m->lines, m->depth, rows, false);
    NBF_UNROLL
    for (int r = 0; r < rows; r++, sums += room) {
        if (r == rows - 1 && r == real_rows) break;
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++)
            store_floats(sums + v * LANES, load_floats(sums + v * LANES) + totals[r][v].real);
    }
}

#ifdef INT16_PRODUCTS
NBF_INLINE void mix_integer_strip(void *context, int top, const int rows) {
    mixing *m = context;
    const nbf_attention_tile *t = m->t;
    const int room = t->v.room, real_rows = t->rows - top;
    float *sums = t->state.sums + top * room + m->first_value;
    strip_totals totals;
    prefetch_step(&m->ahead);
    multiply_strip(totals, rounded_weights(t, m->first_value / NBF_CACHE_BLOCK, top), WEIGHT_WORDS,
                   m->lines, m->depth, rows, true);
    NBF_UNROLL
    for (int r = 0; r < rows; r++, sums += room) {
        if (r == rows - 1 && r == real_rows) break;
        panel_line whole = {totals[r][0].whole, totals[r][1].whole};
        order_zipped(whole);
        const floats unit = splat(m->units[top + r]);
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++)
            store_floats(sums + v * LANES,
                         madd(to_floats(whole[v]), unit, load_floats(sums + v * LANES)));
    }
}
#endif

static NBF_NOINLINE void mix_panel(mixing *m) {
#ifdef INT16_PRODUCTS
    if (m->t->v.integer) {
        for_strips(mix_integer_strip, m, m->t->rows);
        return;
    }
#endif
    for_strips(mix_strip, m, m->t->rows);
}

NBF_INLINE void mix_block(mixing *m, int block, cache_variant variant) {
    const nbf_attention_tile *t = m->t;
    const int offset = block * nbf_block_bytes(variant.type);
    NBF_UNROLL
    for (int part = 0; part < BLOCK_PANELS; part++) {
        m->first_value = block * NBF_CACHE_BLOCK + part * STRIP_WIDTH;
        if (m->first_value >= t->v.length) break;
        const bytes table = table_of(&t->v, variant);
        for (int i = 0; i < m->depth; i++)
            widen_line(m->lines[i], &t->v, i, offset, table, part, variant);
        mix_panel(m);
    }
}

NBF_INLINE void mix_many(const nbf_attention_tile *t, cache_variant variant) {
    mixing m;
    m.t = t;
    m.depth = (int)(variant.integer ? nbf_round_up(t->keys, 2 * LANES) / 2
                                    : nbf_round_up(t->keys, STRIP_STEP));
    m.ahead = new_prefetcher(&t->v, t->keys,
                             (int)nbf_ceil_div(t->v.length, STRIP_WIDTH) * strips_in(t->rows));
#ifdef INT16_PRODUCTS
    if (variant.integer) round_weights(t, m.units);
#endif
    for (int block = 0; block * NBF_CACHE_BLOCK < t->v.room; block++) mix_block(&m, block, variant);
}

#endif
