/* scores = Q * K^T, for whole vectors of keys. */
#ifndef NBF_LOOPS_SCORES_H
#define NBF_LOOPS_SCORES_H

#include "kernels/loops/attention/strips.h"

NBF_INLINE int vectors_in_block(cache_variant variant) {
    return variant.integer ? BLOCK_VECTORS / 2 : BLOCK_VECTORS;
}

/* Few rows: the lanes go along a head, and are added up at the end. */

typedef struct few_scores {
    const nbf_attention_tile *t;
    cache_variant variant;
    prefetcher ahead;
} few_scores;

enum { KEYS_AT_ONCE = 2 };

/* With few rows, a second set of totals hides the latency of the first. */
NBF_INLINE void add_block(floats totals[][KEYS_AT_ONCE][2], const float *q, int64_t stride,
                          const uint8_t *const *blocks, bytes table, const int rows,
                          cache_variant variant) {
    if (variant.integer) {
        NBF_UNROLL
        for (int key = 0; key < KEYS_AT_ONCE; key++) {
            const floats scale = splat_half(blocks[key]);
            NBF_UNROLL
            for (int r = 0; r < rows; r++) {
                ints dot = {0};
                NBF_UNROLL
                for (int v = 0; v < vectors_in_block(variant); v++)
                    dot = add_product(dot, block_vector(blocks[key], table, v, variant),
                                      load_ints(q + r * stride + v * LANES), true);
                totals[r][key][0] = madd(to_floats(dot), scale, totals[r][key][0]);
            }
        }
        return;
    }
    NBF_UNROLL
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        const int set = rows <= 2 ? v % 2 : 0;
        NBF_UNROLL
        for (int r = 0; r < rows; r++) {
            floats x = load_floats(q + r * stride + v * LANES);
            NBF_IN_REGISTER(x);
            NBF_UNROLL
            for (int key = 0; key < KEYS_AT_ONCE; key++)
                totals[r][key][set] = madd((floats)block_vector(blocks[key], table, v, variant), x,
                                           totals[r][key][set]);
        }
    }
}

NBF_INLINE void dot_keys(floats dots[][LANES], const few_scores *s, const float *q, int first,
                         const int rows) {
    const nbf_cache_tile *k = &s->t->k;
    const cache_variant variant = s->variant;
    const bytes table = table_of(k, variant);
    const uint8_t *blocks[KEYS_AT_ONCE] = {k->head[first], k->head[first + 1]};
    floats totals[FEW_AT_ONCE][KEYS_AT_ONCE][2] = {0};
    for (int at = 0; at < k->room; at += NBF_CACHE_BLOCK) {
        add_block(totals, q, k->room, blocks, table, rows, variant);
        q += vectors_in_block(variant) * LANES;
        blocks[0] += nbf_block_bytes(variant.type);
        blocks[1] += nbf_block_bytes(variant.type);
    }
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        NBF_UNROLL
        for (int key = 0; key < KEYS_AT_ONCE; key++)
            dots[r][(first + key) % LANES] = rows <= 2 && !variant.integer
                                                 ? totals[r][key][0] + totals[r][key][1]
                                                 : totals[r][key][0];
    }
}

NBF_INLINE void score_few(void *context, int top, const int rows) {
    few_scores *s = context;
    const nbf_attention_tile *t = s->t;
    floats dots[FEW_AT_ONCE][LANES];
    for (int first = 0; first < t->keys; first += LANES) {
        for (int key = first; key < first + LANES; key += KEYS_AT_ONCE) {
            prefetch_step(&s->ahead);
            dot_keys(dots, s, t->state.q + top * t->k.room, key, rows);
        }
        NBF_UNROLL
        for (int r = 0; r < rows; r++)
            store_floats(&t->scores[top + r][first], add_across(dots[r]));
    }
}

NBF_INLINE void find_few_scores(const nbf_attention_tile *t, cache_variant variant) {
    const int steps = passes_over(t->rows) * (int)nbf_round_up(t->keys, LANES) / KEYS_AT_ONCE;
    few_scores s = {t, variant, new_prefetcher(&t->k, t->keys, steps)};
    for_few(score_few, &s, t->rows);
}

/* Many rows: the lanes go across the keys, which are transposed into a panel. */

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
    const uint8_t *const *heads = k->head + p->first_key + column * LANES;
    const int offset = (p->first_value / NBF_CACHE_BLOCK + block) * nbf_block_bytes(variant.type);
    const bytes table = table_of(k, variant);
    NBF_UNROLL
    for (int v = 0; v < vectors_in_block(variant); v++) {
        floats square[LANES];
        NBF_UNROLL
        for (int i = 0; i < LANES; i++)
            square[i] = (floats)block_vector(heads[i] + offset, table, v, variant);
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
    panel_line totals[STRIP_ROWS];
    prefetch_step(&p->ahead);
    multiply_strip(totals, t->state.q + top * t->k.room + p->first_value, t->k.room, p->lines,
                   p->values, rows, false);
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) {
            float *to = scores + r * NBF_TILE_KEYS + v * LANES;
            store_floats(to, load_floats(to) + (floats)totals[r][v]);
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
        panel_line totals[STRIP_ROWS];
        multiply_strip(totals, q + block * WORDS, t->k.room, p->lines + block * WORDS, WORDS, rows,
                       true);
        NBF_UNROLL
        for (int r = 0; r < rows; r++) {
            NBF_UNROLL
            for (int v = 0; v < STRIP_VECTORS; v++) {
                float *to = scores + r * NBF_TILE_KEYS + v * LANES;
                store_floats(to,
                             madd(to_floats(totals[r][v]), p->scales[block][v], load_floats(to)));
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

NBF_INLINE void find_many_scores(const nbf_attention_tile *t, cache_variant variant) {
    enum { DEPTH = PANEL_BLOCKS * NBF_CACHE_BLOCK };
    const int length = (int)nbf_round_up(t->k.length, 2);
    const int count = (int)(nbf_ceil_div(t->keys, STRIP_WIDTH) * nbf_ceil_div(length, DEPTH));
    key_panel p;
    p.t = t;
    p.ahead = new_prefetcher(&t->k, t->keys, count * strips_in(t->rows));
    memset(t->scores, 0, (size_t)t->rows * sizeof *t->scores);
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

static NBF_NOINLINE void find_scores(const nbf_attention_tile *t) {
    if (t->rows <= FEW_ROWS)
        specialize(find_few_scores, t, &t->k);
    else
        specialize(find_many_scores, t, &t->k);
}

#endif
