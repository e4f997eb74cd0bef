/* Turns a tile's scores into weights, in place, and brings each row's softmax up to date. */
#ifndef NBF_LOOPS_SOFTMAX_H
#define NBF_LOOPS_SOFTMAX_H

#include "kernels/loops/attention/cache.h"

#include <math.h>

enum { KEY_VECTORS = NBF_TILE_KEYS / LANES };

/* Adding this rounds a small float, and leaves the integer in the low bits. */
#define ROUNDER 0x1.8p23f

NBF_INLINE floats choose(ints condition, floats yes, floats no) {
    return (floats)((condition & (ints)yes) | (~condition & (ints)no));
}

NBF_INLINE floats magnitude(floats v) { return (floats)((ints)v & INT32_MAX); }

/* Floats order as integers do, once the negative ones are turned round. */
NBF_INLINE float largest_float(floats v) {
    const int32_t key = largest_lane((ints)v ^ (((ints)v >> 31) & INT32_MAX));
    return nbf_bits_float((uint32_t)(key < 0 ? key ^ INT32_MAX : key));
}

/* Of x <= 0, as 2^n times a polynomial, which is 1 at 0 and errs by under 1e-7. NaN stays NaN. */
NBF_INLINE floats exponential(floats x) {
    static const float terms[] = {1.32647273e-3f, 9.67151299e-3f, 5.55073358e-2f,
                                  2.40222424e-1f, 6.93147004e-1f, 1};
    const floats log2_e = splat(1.44269504f), rounder = splat(ROUNDER + 127);
    const floats biased = madd(x, log2_e, rounder), fraction = madd(x, log2_e, rounder - biased);
    floats sum = splat(terms[0]);
    NBF_UNROLL
    for (size_t i = 1; i < NBF_COUNT(terms); i++) sum = madd(sum, fraction, splat(terms[i]));
    return (floats)((ints)(sum * (floats)((words)biased << 23)) & ~(x < NBF_LEAST_EXPONENT));
}

NBF_INLINE floats capped(floats score, float cap) {
    const floats e = exponential(magnitude(score) * (-2 / cap));
    return (floats)((ints)(cap * (1 - e) / (1 + e)) ^ ((ints)score & INT32_MIN));
}

/* For any tile but a full one with plain scores. It leaves minus infinity past the keys. */
NBF_INLINE void adjust_scores(const nbf_attention_tile *t, int row, int vectors) {
    const floats hidden = splat(-INFINITY);
    for (int first = 0; first < vectors * LANES; first += LANES) {
        floats score = hidden;
        if (first < t->keys) {
            score = load_floats(&t->scores[row][first]) * t->state.softmax[row].factor;
            if (t->soft_cap != 0) score = capped(score, t->soft_cap);
            const floats bias = t->bias ? load_floats(&t->bias[row][first]) : (floats){0};
            score = choose((bias == hidden) | (lane_numbers() >= t->keys - first), hidden,
                           score + bias);
        }
        store_floats(&t->scores[row][first], score);
    }
}

static NBF_NOINLINE void raise_largest(const nbf_attention_tile *t, int row, float largest) {
    nbf_softmax *s = &t->state.softmax[row];
    float *sums = t->state.sums + row * t->v.room;
    const floats factor = exponential(splat(s->largest - largest));
    for (int at = 0; at < t->v.room; at += LANES)
        store_floats(sums + at, load_floats(sums + at) * factor);
    store_floats(s->totals, load_floats(s->totals) * factor);
    s->largest = largest;
}

NBF_INLINE void weigh_row(const nbf_attention_tile *t, int row, float factor, const int vectors) {
    nbf_softmax *s = &t->state.softmax[row];
    float *scores = t->scores[row];
    floats top = load_floats(scores) * factor;
    NBF_UNROLL
    for (int v = 1; v < vectors; v++)
        top = max_floats(top, load_floats(scores + v * LANES) * factor);
    const float largest = largest_float(top);
    if (largest > s->largest) raise_largest(t, row, largest);
    const floats reference = splat(s->largest);
    floats total = load_floats(s->totals);
    NBF_UNROLL
    for (int v = 0; v < vectors; v++) {
        const floats weights = exponential(load_floats(scores + v * LANES) * factor - reference);
        store_floats(scores + v * LANES, weights);
        total += weights;
    }
    store_floats(s->totals, total);
}

/* The vectors of keys that have weights: the first half of the tile's, or all. */
NBF_INLINE int weighed_vectors(const nbf_attention_tile *t) {
    return t->keys > NBF_TILE_KEYS / 2 ? KEY_VECTORS : KEY_VECTORS / 2;
}

static NBF_NOINLINE void find_weights(const nbf_attention_tile *t) {
    const bool plain = t->keys == NBF_TILE_KEYS && !t->bias && t->soft_cap == 0;
    for (int row = 0; row < t->rows; row++) {
        if (!plain) adjust_scores(t, row, weighed_vectors(t));
        if (weighed_vectors(t) == KEY_VECTORS)
            weigh_row(t, row, plain ? t->state.softmax[row].factor : 1, KEY_VECTORS);
        else
            weigh_row(t, row, 1, KEY_VECTORS / 2);
    }
}

#endif
