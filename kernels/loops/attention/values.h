/* sums += weights * V. The lanes go along a head.
 *
 * In int16, a word holds the codes of two keys that are LANES apart. Their scales differ, so those
 * go into the weights, which are rounded anew for each block. */
#ifndef NBF_LOOPS_VALUES_H
#define NBF_LOOPS_VALUES_H

#include "kernels/loops/attention/softmax.h"
#include "kernels/loops/attention/strips.h"

typedef struct mixing {
    panel_line lines[NBF_TILE_KEYS]; /* for many rows */
    const nbf_attention_tile *t;
    nbf_tile_row *weights; /* as words */
    int depth;             /* in words; even */
    int first_value;
    prefetcher ahead;
} mixing;

#ifdef INT16_PRODUCTS
/* A row's weights are multiplied so that, times any scale, they just fit int16. What undoes that is
 * kept after its words. 64 products of that and a code fit int32. */
enum { SHORT_LIMIT = 32767, UNDOING = NBF_TILE_KEYS / 2 };

typedef floats tile_scales[NBF_MAX_HEAD_LENGTH / NBF_CACHE_BLOCK][KEY_VECTORS];

NBF_INLINE floats larger_magnitude(floats largest, floats v) {
    return (floats)max_ints((ints)largest, (ints)magnitude(v));
}

static NBF_NOINLINE void stretch_weights(const nbf_attention_tile *t, tile_scales scales) {
    const int vectors = weighed_vectors(t);
    floats largest[KEY_VECTORS] = {0};
    for (int block = 0; block * NBF_CACHE_BLOCK < t->v.room; block++)
        for (int v = 0; v < vectors; v++) {
            scales[block][v] =
                gather_scales(t->v.head + v * LANES, block * nbf_block_bytes(t->v.type));
            largest[v] = larger_magnitude(largest[v], scales[block][v]);
        }
    for (int row = 0; row < t->rows; row++) {
        float *weights = t->scores[row];
        floats top = {0};
        for (int v = 0; v < vectors; v++)
            top = larger_magnitude(top, load_floats(weights + v * LANES) * largest[v]);
        const float most = nbf_bits_float((uint32_t)largest_lane((ints)top));
        const float factor = most > 0 ? SHORT_LIMIT / most : 0;
        for (int v = 0; v < vectors; v++)
            store_floats(weights + v * LANES, load_floats(weights + v * LANES) * factor);
        t->spare[row][UNDOING] = most * (1.0f / SHORT_LIMIT);
    }
}

static NBF_NOINLINE void round_weights(const nbf_attention_tile *t, const floats *scales) {
    nbf_tile_row *from = t->scores, *to = t->spare;
    const int rows = t->rows;
    for (int v = 0; v < weighed_vectors(t); v += 2) {
        const floats first = scales[v], second = scales[v + 1];
        for (int row = 0; row < rows; row++) {
            const float *weights = &from[row][v * LANES];
            store_ints(&to[row][v / 2 * LANES],
                       pair_up((ints)madd(load_floats(weights), first, splat(ROUNDER)),
                               (ints)madd(load_floats(weights + LANES), second, splat(ROUNDER))));
        }
    }
}
#endif

/* Line `i` of the panel that is number `part` of its block. */
NBF_INLINE void read_line(ints *line, const nbf_cache_tile *c, int i, int offset, bytes table,
                          const int part, cache_variant variant) {
#ifdef INT16_PRODUCTS
    if (variant.integer) {
        const uint8_t *const *heads = c->head + i + (i & -LANES);
        zip_shorts(line, (shorts)block_vector(heads[0] + offset, table, part, variant),
                   (shorts)block_vector(heads[LANES] + offset, table, part, variant));
        return;
    }
#endif
    NBF_UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++)
        line[v] = block_vector(c->head[i] + offset, table, part * STRIP_VECTORS + v, variant);
}

NBF_INLINE void add_to_sums(const mixing *m, panel_line *totals, int top, const int rows,
                            const bool integer) {
    const int room = m->t->v.room;
    float *sums = m->t->state.sums + top * room + m->first_value;
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
#ifdef INT16_PRODUCTS
        if (integer) {
            order_zipped(totals[r]);
            NBF_UNROLL
            for (int v = 0; v < STRIP_VECTORS; v++) {
                float *to = sums + r * room + v * LANES;
                store_floats(to, madd(to_floats(totals[r][v]), splat(m->weights[top + r][UNDOING]),
                                      load_floats(to)));
            }
            continue;
        }
#endif
        (void)integer;
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) {
            float *to = sums + r * room + v * LANES;
            store_floats(to, load_floats(to) + (floats)totals[r][v]);
        }
    }
}

NBF_INLINE void mix_strip(mixing *m, int top, const int rows, const bool integer) {
    panel_line totals[STRIP_ROWS];
    prefetch_step(&m->ahead);
    multiply_strip(totals, m->weights[top], NBF_TILE_KEYS, m->lines, m->depth, rows, integer);
    add_to_sums(m, totals, top, rows, integer);
}

NBF_INLINE void mix_floats(void *m, int top, const int rows) { mix_strip(m, top, rows, false); }
NBF_INLINE void mix_integers(void *m, int top, const int rows) { mix_strip(m, top, rows, true); }

static NBF_NOINLINE void mix_panel(mixing *m) {
#ifdef INT16_PRODUCTS
    if (m->t->v.integer) {
        for_strips(mix_integers, m, m->t->rows);
        return;
    }
#endif
    for_strips(mix_floats, m, m->t->rows);
}

typedef struct few_values {
    mixing *m;
    cache_variant variant;
    int offset, part;
} few_values;

enum { LINES_A_STEP = 8 }; /* between prefetches */

NBF_INLINE void mix_few(void *context, int top, const int rows) {
    const few_values *f = context;
    mixing *m = f->m;
    const nbf_cache_tile *c = &m->t->v;
    const bytes table = table_of(c, f->variant);
    const float *weights = m->weights[top];
    panel_line totals[FEW_AT_ONCE];
    clear_totals(totals, rows);
    for (int first = 0; first < m->depth; first += LINES_A_STEP) {
        prefetch_step(&m->ahead);
        for (int i = first; i < first + LINES_A_STEP; i++) {
            panel_line line;
            read_line(line, c, i, f->offset, table, f->part, f->variant);
            add_line(totals, weights + i, NBF_TILE_KEYS, line, rows, f->variant.integer);
        }
    }
    add_to_sums(m, totals, top, rows, f->variant.integer);
}

NBF_INLINE void mix_block(mixing *m, int block, cache_variant variant) {
    const nbf_attention_tile *t = m->t;
    const int offset = block * nbf_block_bytes(variant.type);
    NBF_UNROLL
    for (int part = 0; part < NBF_CACHE_BLOCK / STRIP_WIDTH; part++) {
        m->first_value = block * NBF_CACHE_BLOCK + part * STRIP_WIDTH;
        if (m->first_value >= t->v.length) break;
        if (t->rows <= FEW_ROWS) {
            for_few(mix_few, &(few_values){m, variant, offset, part}, t->rows);
            continue;
        }
        const bytes table = table_of(&t->v, variant);
        for (int i = 0; i < m->depth; i++)
            read_line(m->lines[i], &t->v, i, offset, table, part, variant);
        mix_panel(m);
    }
}

NBF_INLINE void mix_values(const nbf_attention_tile *t, cache_variant variant) {
    mixing m;
    m.t = t;
    m.weights = variant.integer ? t->spare : t->scores;
    m.depth = (int)(variant.integer ? nbf_round_up(t->keys, 2 * LANES) / 2
                                    : nbf_round_up(t->keys, LINES_A_STEP));
    const int steps =
        t->rows <= FEW_ROWS ? passes_over(t->rows) * m.depth / LINES_A_STEP : strips_in(t->rows);
    m.ahead = new_prefetcher(&t->v, t->keys, (int)nbf_ceil_div(t->v.length, STRIP_WIDTH) * steps);
#ifdef INT16_PRODUCTS
    tile_scales scales;
    if (variant.integer) stretch_weights(t, scales);
#endif
    for (int block = 0; block * NBF_CACHE_BLOCK < t->v.room; block++) {
#ifdef INT16_PRODUCTS
        if (variant.integer) round_weights(t, scales[block]);
#endif
        mix_block(&m, block, variant);
    }
}

static NBF_NOINLINE void add_values(const nbf_attention_tile *t) {
    specialize(mix_values, t, &t->v);
}

#endif
