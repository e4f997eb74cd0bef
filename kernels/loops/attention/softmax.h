/* Turns a tile's scores into weights, in place, and brings each row's softmax up to date. */
#ifndef NBF_LOOPS_SOFTMAX_H
#define NBF_LOOPS_SOFTMAX_H

#include "kernels/loops/attention/cache.h"

#include <math.h>

enum { KEY_VECTORS = NBF_TILE_KEYS / LANES, EXPONENTIALS = LANES == 16 ? 2 : 4 };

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

/* Of each x <= 0, in place, as 2^n times a polynomial, which is 1 at 0 and errs by under 1e-7. NaN
 * stays NaN. They go step by step together, since the CPU cannot look past one's chain. */
NBF_INLINE void exponentials(floats *x, const int count) {
    static const float terms[] = {1.32647273e-3f, 9.67151299e-3f, 5.55073358e-2f,
                                  2.40222424e-1f, 6.93147004e-1f, 1};
    const floats log2_e = splat(1.44269504f), rounder = splat(ROUNDER + 127);
    floats fraction[EXPONENTIALS], sum[EXPONENTIALS];
    NBF_UNROLL
    for (int i = 0; i < count; i++) {
        const floats biased = madd(x[i], log2_e, rounder);
        const ints kept = ~(x[i] < NBF_LEAST_EXPONENT);
        fraction[i] = (floats)((ints)madd(x[i], log2_e, rounder - biased) & kept);
        x[i] = (floats)((ints)((words)biased << 23) & kept);
        sum[i] = splat(terms[0]);
    }
    NBF_UNROLL
    for (size_t term = 1; term < NBF_COUNT(terms); term++) {
        NBF_UNROLL
        for (int i = 0; i < count; i++) {
            floats next = madd(sum[i], fraction[i], splat(terms[term]));
            NBF_IN_REGISTER(next);
            sum[i] = next;
        }
    }
    NBF_UNROLL
    for (int i = 0; i < count; i++) x[i] *= sum[i];
}

NBF_INLINE floats exponential(floats x) {
    exponentials(&x, 1);
    return x;
}

NBF_INLINE floats capped(floats score, float cap) {
    const floats e = exponential(magnitude(score) * (-2 / cap));
    return (floats)((ints)(cap * (1 - e) / (1 + e)) ^ ((ints)score & INT32_MIN));
}

/* For any tile but a full one with plain scores. It leaves minus infinity past the keys. */
NBF_INLINE void adjust_scores(const nbf_attention_tile *t, int row, float factor, int vectors) {
    const floats hidden = splat(-INFINITY);
    for (int first = 0; first < vectors * LANES; first += LANES) {
        floats score = hidden;
        if (first < t->keys) {
            score = load_floats(&t->scores[row][first]) * factor;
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

NBF_INLINE void find_largest(const nbf_attention_tile *t, int row, float *scores, float factor,
                             const int vectors) {
    floats top[2] = {splat(-INFINITY), splat(-INFINITY)};
    NBF_UNROLL
    for (int v = 0; v < vectors; v++) {
        const floats score = load_floats(scores + v * LANES) * factor;
        store_floats(scores + v * LANES, score);
        top[v % 2] = v < 2 ? score : max_floats(top[v % 2], score);
    }
    const float largest = largest_float(max_floats(top[0], top[1]));
    if (largest > t->state.softmax[row].largest) raise_largest(t, row, largest);
}

NBF_INLINE void weigh_row(nbf_softmax *s, float *scores, int keys) {
    const floats largest = splat(s->largest);
    floats total = load_floats(s->totals);
    for (const float *end = scores + keys; scores < end; scores += EXPONENTIALS * LANES) {
        floats x[EXPONENTIALS];
        NBF_UNROLL
        for (int i = 0; i < EXPONENTIALS; i++) x[i] = load_floats(scores + i * LANES) - largest;
        exponentials(x, EXPONENTIALS);
        NBF_UNROLL
        for (int i = 0; i < EXPONENTIALS; i++) store_floats(scores + i * LANES, x[i]);
        NBF_UNROLL
        for (int i = 0; i < EXPONENTIALS; i += 2) total += x[i] + x[i + 1];
    }
    store_floats(s->totals, total);
}

/* The vectors of keys that have weights: the first half of the tile's, or all. */
NBF_INLINE int weighed_vectors(const nbf_attention_tile *t) {
    return t->keys > NBF_TILE_KEYS / 2 ? KEY_VECTORS : KEY_VECTORS / 2;
}

static NBF_NOINLINE void find_weights(const nbf_attention_tile *t) {
    const bool plain = t->keys == NBF_TILE_KEYS && !t->bias && t->soft_cap == 0;
    const int vectors = weighed_vectors(t);
    for (int head = 0; head < t->heads; head++) {
        const int top = head * t->head_rows, end = top + t->rows;
        nbf_tile_row *scores = t->scores + head;
        for (int row = top; row < end; row++) {
            const float factor = t->state.softmax[row].factor;
            if (!plain) adjust_scores(t, row + head, factor, vectors);
            if (vectors == KEY_VECTORS)
                find_largest(t, row, scores[row], plain ? factor : 1, KEY_VECTORS);
            else
                find_largest(t, row, scores[row], 1, KEY_VECTORS / 2);
        }
        for (int row = top; row < end; row++)
            weigh_row(&t->state.softmax[row], scores[row], vectors * LANES);
    }
}

#endif
