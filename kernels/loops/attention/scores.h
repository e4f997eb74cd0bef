/* scores = Q * K^T, for many rows. The lanes go across the keys, which are transposed into a panel.
 */
#ifndef NBF_LOOPS_SCORES_H
#define NBF_LOOPS_SCORES_H

#include "kernels/loops/attention/strips.h"

enum { PANEL_BLOCKS = 4 }; /* at most 16 KB */

typedef struct key_panel {
    panel_line lines[PANEL_BLOCKS * NBF_CACHE_BLOCK];
    floats scales[PANEL_BLOCKS][STRIP_VECTORS]; /* if it is integer */
    const nbf_attention_tile *t;
    int first_key, first_value, values;
    prefetcher ahead;
} key_panel;

NBF_INLINE void transpose_block(key_panel *p, int block, int column, cache_variant variant) {
    const nbf_cache_tile *k = &p->t->k;
    const uint8_t *const *heads = k->key + p->first_key + column * LANES;
    const int offset = (p->first_value / NBF_CACHE_BLOCK + block) * nbf_block_bytes(variant.type);
    const bytes table = table_of(k, variant);
    NBF_UNROLL
    for (int v = 0; v < vectors_in_block(variant); v++) {
        floats square[LANES];
        NBF_UNROLL
        for (int i = 0; i < LANES; i++)
            square[i] =
                (floats)block_vector(open_at(heads[i] + offset, table, variant), v, variant);
        transpose(square);
        NBF_UNROLL
        for (int i = 0; i < LANES; i++)
            p->lines[(block * vectors_in_block(variant) + v) * LANES + i][column] = (ints)square[i];
    }
    if (variant.integer) p->scales[block][column] = gather_scales(heads, offset);
}

NBF_INLINE void score_strip(void *context, int top, const int rows) {
    key_panel *p = context;
    const nbf_attention_tile *t = p->t;
    float *scores = &t->scores[top][p->first_key];
    strip_totals totals;
    prefetch_step(&p->ahead);
    multiply_strip(totals, t->state.q + top * t->k.room + p->first_value, t->k.room, p->lines,
                   p->values, rows, false);
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) {
            float *to = scores + r * NBF_TILE_KEYS + v * LANES;
            store_floats(to, load_floats(to) + totals[r][v].real);
        }
    }
}

NBF_INLINE void score_integer_strip(void *context, int top, const int rows) {
    enum { WORDS = NBF_CACHE_BLOCK / 2 };
    key_panel *p = context;
    const nbf_attention_tile *t = p->t;
    const float *q = t->state.q + top * t->k.room + p->first_value / 2;
    float *scores = &t->scores[top][p->first_key];
    prefetch_step(&p->ahead);
    for (int block = 0; block < p->values / NBF_CACHE_BLOCK; block++) {
        strip_totals totals;
        multiply_strip(totals, q + block * WORDS, t->k.room, p->lines + block * WORDS, WORDS, rows,
                       true);
        NBF_UNROLL
        for (int r = 0; r < rows; r++) {
            NBF_UNROLL
            for (int v = 0; v < STRIP_VECTORS; v++) {
                float *to = scores + r * NBF_TILE_KEYS + v * LANES;
                store_floats(
                    to, madd(to_floats(totals[r][v].whole), p->scales[block][v], load_floats(to)));
            }
        }
    }
}

static NBF_NOINLINE void score_panel(key_panel *p) {
#ifdef INT16_PRODUCTS
    if (p->t->k.integer) {
        for_strips(score_integer_strip, p, p->t->rows);
        return;
    }
#endif
    for_strips(score_strip, p, p->t->rows);
}

NBF_INLINE void score_many(const nbf_attention_tile *t, cache_variant variant) {
    enum { DEPTH = PANEL_BLOCKS * NBF_CACHE_BLOCK };
    const int length = (int)nbf_round_up(t->k.length, STRIP_STEP);
    const int count = (int)(nbf_ceil_div(t->keys, STRIP_WIDTH) * nbf_ceil_div(length, DEPTH));
    key_panel p;
    p.t = t;
    p.ahead = new_prefetcher(&t->k, t->keys, count * strips_in(t->rows));
    memset(t->scores, 0, (size_t)(t->rows + 1) * sizeof *t->scores);
    for (p.first_value = 0; p.first_value < length; p.first_value += DEPTH) {
        p.values = (int)nbf_min(DEPTH, length - p.first_value);
        for (p.first_key = 0; p.first_key < t->keys; p.first_key += STRIP_WIDTH) {
            for (int column = 0; column < STRIP_VECTORS; column++)
                for (int block = 0; block * NBF_CACHE_BLOCK < p.values; block++)
                    transpose_block(&p, block, column, variant);
            score_panel(&p);
        }
    }
}

#endif
