/* The kernel for bf16 weights and activations. It is that of floating.h, with two values of K in
 * the place of each float. */
#ifndef NBF_LOOPS_BF16_H
#define NBF_LOOPS_BF16_H

#include "kernels/loops/panels.h"

enum { BF16_VECTORS = 2, BF16_STEP = 2 * NBF_FLOAT_STEP };

/* Vector v's weights for an even `k`, low, and for the next. */
NBF_INLINE words load_weight_pairs(const panels *p, unsigned v, int64_t k) {
    const uint8_t *line = p->codes[v / PANEL_VECTORS] + k * NBF_PANEL * 2;
    const unsigned lane = v % PANEL_VECTORS * LANES;
    if (lane == 0) nbf_prefetch(line, CODES_AHEAD);
    return (words)widen(line, lane, NBF_BF16) >> 16 |
           (words)widen(line, NBF_PANEL + lane, NBF_BF16);
}

NBF_INLINE void pass_bf16_rows(words w[NBF_FLOAT_STEP][BF16_VECTORS], const float *x, floats *sums,
                               int rows) {
    for (int row = 0; row < rows; row++, x += NBF_FLOAT_STEP, sums += TILE_VECTORS) {
        floats sum[BF16_VECTORS] = {sums[0], sums[1]};
        NBF_UNROLL
        for (int i = 0; i < NBF_FLOAT_STEP * BF16_VECTORS; i++) {
            const int k = i / BF16_VECTORS, v = i % BF16_VECTORS;
            sum[v] = add_bf16_products(sum[v], w[k][v], x, k);
        }
        sums[0] = sum[0];
        sums[1] = sum[1];
    }
}

static void bf16_rows(const nbf_tile *t) {
    const panels p = panels_of(t);
    const float *x = p.x;
    for (int64_t k = 0; k < p.k; k += BF16_STEP, x += t->x_rows * NBF_FLOAT_STEP) {
        for (unsigned vector = 0; vector < TILE_VECTORS; vector += BF16_VECTORS) {
            words w[NBF_FLOAT_STEP][BF16_VECTORS];
            NBF_UNROLL
            for (unsigned i = 0; i < NBF_FLOAT_STEP * BF16_VECTORS; i++)
                w[i / BF16_VECTORS][i % BF16_VECTORS] =
                    load_weight_pairs(&p, vector + i % BF16_VECTORS, k + i / BF16_VECTORS * 2);
            pass_bf16_rows(w, x, (floats *)t->sums + vector, t->rows);
        }
    }
}

// clang-format off
#define BF16_KERNEL {NBF_CLASS_DENSE, NBF_IN_BF16, &nbf_x_bf16_steps, .tile = bf16_rows, .needs = NBF_CPU_BF16}
// clang-format on

#endif
