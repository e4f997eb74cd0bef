/* Q and the weights in int16. A row is scaled so that its largest magnitude just fits. */
#ifndef NBF_LOOPS_ROUNDING_H
#define NBF_LOOPS_ROUNDING_H

#include "kernels/loops/attention/softmax.h"

/* 64 products of this and a code fit int32. */
#define SHORT_LIMIT 32767.0f

enum { WEIGHT_WORDS = NBF_TILE_KEYS / 2 };

/* Magnitudes order like their bits, with NaN on top. */
NBF_INLINE floats larger_magnitude(floats largest, floats v) {
    return (floats)max_ints((ints)largest, (ints)magnitude(v));
}

NBF_INLINE float largest_magnitude(floats v) {
    return nbf_bits_float((uint32_t)largest_lane((ints)v));
}

/* A row that is too small to scale counts as zeros. */
NBF_INLINE float stretch_of(float largest) {
    return largest > 0x1p-100f ? SHORT_LIMIT / largest : 0;
}

/* The codes take the first half of the row. */
static float round_query(float *q, int room) {
    floats top = {0};
    for (int at = 0; at < room; at += LANES) top = larger_magnitude(top, load_floats(q + at));
    const float largest = largest_magnitude(top);
    const floats stretch = splat(stretch_of(largest));
    for (int at = 0; at < room; at += LANES)
        store_low_halves((uint8_t *)q + 2 * at,
                         (words)madd(load_floats(q + at), stretch, splat(ROUNDER)) & 0xffff);
    return largest / SHORT_LIMIT;
}

NBF_INLINE float *rounded_weights(const nbf_attention_tile *t, int block, int row) {
    return t->spare + (block * (t->rows + 1) + row) * WEIGHT_WORDS;
}

NBF_INLINE void round_rows(const nbf_attention_tile *t, float *units, const int vectors) {
    const int blocks = t->v.room / NBF_CACHE_BLOCK, rows = t->rows;
    floats scales[NBF_MAX_HEAD_LENGTH / NBF_CACHE_BLOCK][KEY_VECTORS], largest[KEY_VECTORS] = {0};
    for (int block = 0; block < blocks; block++)
        for (int v = 0; v < vectors; v++) {
            scales[block][v] =
                gather_scales(t->v.key + v * LANES, block * nbf_block_bytes(t->v.type));
            largest[v] = larger_magnitude(largest[v], scales[block][v]);
        }
    for (int row = 0; row < rows; row++) {
        floats top = {0};
        NBF_UNROLL
        for (int v = 0; v < vectors; v++)
            top = larger_magnitude(top, load_floats(&t->scores[row][v * LANES]) * largest[v]);
        units[row] = largest_magnitude(top);
    }
    for (int row = 0; row < rows; row++) {
        floats weights[KEY_VECTORS];
        NBF_UNROLL
        for (int v = 0; v < vectors; v++)
            weights[v] = load_floats(&t->scores[row][v * LANES]) * stretch_of(units[row]);
        units[row] *= 1 / SHORT_LIMIT;
        float *to = rounded_weights(t, 0, row);
        for (int block = 0; block < blocks; block++, to += (rows + 1) * WEIGHT_WORDS) {
            NBF_UNROLL
            for (int v = 0; v < vectors; v += 2)
                store_ints(
                    to + v / 2 * LANES,
                    pair_up((ints)madd(weights[v], scales[block][v], splat(ROUNDER)),
                            (ints)madd(weights[v + 1], scales[block][v + 1], splat(ROUNDER))));
        }
    }
}

/* A word of V holds the codes of two keys that are LANES apart. Their scales differ, so those go
 * into the weights, which are rounded anew for each block. Sets what a unit is worth in each row.
 */
static NBF_NOINLINE void round_weights(const nbf_attention_tile *t, float *units) {
    if (weighed_vectors(t) == KEY_VECTORS)
        round_rows(t, units, KEY_VECTORS);
    else
        round_rows(t, units, KEY_VECTORS / 2);
}

#endif
