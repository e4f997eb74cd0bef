/* The f32 kernel for interleaved weights, dense or quantized. As in the integer kernel, weights
 * are decoded into registers once and the rows pass by.
 *
 * An instruction set defines FLOAT_VECTORS and FLOAT_DEPTH: it holds that many vectors of features
 * by that many values of K (4 or 8) at once. */
#ifndef NBF_LOOPS_FLOATING_H
#define NBF_LOOPS_FLOATING_H

#include "kernels/loops/decode.h"
#include "kernels/loops/panels.h"

/* x[k] in every lane. x is aligned and k is a constant below NBF_FLOAT_STEP. */
NBF_INLINE floats splat_activation(const float *x, int k);

typedef struct block_parameters {
    floats scale[TILE_VECTORS], offset[TILE_VECTORS];
} block_parameters;

/* The weight of vector v at K = step * NBF_FLOAT_STEP + k. */
NBF_INLINE floats load_weight(const panels *p, const block_parameters *b, unsigned v, int64_t step,
                              const int k, const float_form form) {
    const nbf_type type = form.type;
    const int bits = nbf_bits(type);
    if (nbf_is_float(type)) {
        const int64_t bytes_per_k = NBF_PANEL * bits / 8;
        const uint8_t *start =
            p->codes[v / PANEL_VECTORS] + (step * NBF_FLOAT_STEP + k) * bytes_per_k;
        if (v % PANEL_VECTORS == 0 && k * bytes_per_k % NBF_LINE == 0) prefetch(start, CODES_AHEAD);
        return widen(start, v % PANEL_VECTORS * LANES, type);
    }
    const uint8_t *start =
        p->codes[v / PANEL_VECTORS] + (bits == 4 ? step : 2 * step + k / 4) * NBF_LINE;
    if (v % PANEL_VECTORS == 0 && k * bits % 32 == 0) prefetch(start, CODES_AHEAD);
    const words stored = (words)load_ints(start + v % PANEL_VECTORS * sizeof(ints));
    return weight_at(stored, bits == 4 ? k % 4 * 2 + k / 4 : k % 4, bits == 8, b->scale[v],
                     b->offset[v], form);
}

/* One row: nothing shares the decoded weights, so the scale is applied to their sum instead. */
NBF_INLINE void step_one_row(const panels *p, const block_parameters *b, int64_t step,
                             const float *x, floats *sums, const float_form form) {
    NBF_UNROLL
    for (unsigned v = 0; v < TILE_VECTORS; v++) {
        floats part = {0};
        NBF_UNROLL
        for (int k = 0; k < NBF_FLOAT_STEP; k++) {
            const floats w = load_weight(p, b, v, step, k, form);
            part = k ? madd(w, splat_activation(x, k), part) : w * splat_activation(x, 0);
        }
        sums[v] = scale_factors_out(form) ? madd(part, b->scale[v], sums[v]) : sums[v] + part;
    }
}

NBF_INLINE void pass_float_rows(floats w[FLOAT_DEPTH][FLOAT_VECTORS], const float *x,
                                const int first, floats *sums, int rows) {
    for (int row = 0; row < rows; row++, x += NBF_FLOAT_STEP, sums += TILE_VECTORS) {
        floats sum[FLOAT_VECTORS];
        NBF_UNROLL
        for (int v = 0; v < FLOAT_VECTORS; v++) sum[v] = sums[v];
        NBF_UNROLL
        for (int k = 0; k < FLOAT_DEPTH; k++) {
            const floats value = splat_activation(x, first + k);
            NBF_UNROLL
            for (int v = 0; v < FLOAT_VECTORS; v++) sum[v] = madd(w[k][v], value, sum[v]);
        }
        NBF_UNROLL
        for (int v = 0; v < FLOAT_VECTORS; v++) sums[v] = sum[v];
    }
}

NBF_INLINE void step_rows(const panels *p, const block_parameters *b, int64_t step, const float *x,
                          floats *sums, int rows, const float_form form) {
    NBF_UNROLL
    for (int first = 0; first < NBF_FLOAT_STEP; first += FLOAT_DEPTH) {
        for (unsigned vector = 0; vector < TILE_VECTORS; vector += FLOAT_VECTORS) {
            floats w[FLOAT_DEPTH][FLOAT_VECTORS];
            NBF_UNROLL
            for (unsigned i = 0; i < FLOAT_VECTORS; i++) {
                const unsigned v = vector + i;
                NBF_UNROLL
                for (int k = 0; k < FLOAT_DEPTH; k++) {
                    w[k][i] = load_weight(p, b, v, step, first + k, form);
                    if (scale_factors_out(form)) w[k][i] *= b->scale[v];
                }
            }
            pass_float_rows(w, x, first, sums + vector, rows);
        }
    }
}

NBF_INLINE void float_loop(const nbf_tile *t, const float_form form, const bool one_row) {
    const panels p = panels_of(t);
    const int rows = one_row ? 1 : t->rows;
    const int64_t steps = nbf_ceil_div(t->weights->k, NBF_FLOAT_STEP);
    const int64_t steps_per_block =
        nbf_is_float(form.type) ? steps
                                : nbf_ceil_div(t->weights->tensor.scale.block[1], NBF_FLOAT_STEP);
    const float *x = t->x;
    floats *sums = (floats *)t->sums, row_sums[TILE_VECTORS] = {0};
    block_parameters b = {0};
    for (int64_t step = 0, block = 0; step < steps; block++) {
        if (!nbf_is_float(form.type)) load_scales(b.scale, &p, block);
        if (form.kind != NBF_OFFSET_NONE) load_offsets(b.offset, &p, block);
        for (const int64_t end = nbf_min(steps, step + steps_per_block); step < end; step++) {
            if (one_row)
                step_one_row(&p, &b, step, x, row_sums, form);
            else
                step_rows(&p, &b, step, x, sums, rows, form);
            x += (int64_t)rows * NBF_FLOAT_STEP;
        }
    }
    NBF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
        if (one_row) sums[v] = row_sums[v];
}

NBF_INLINE void loop_one_row(const void *tile, float_form form) { float_loop(tile, form, true); }
NBF_INLINE void loop_rows(const void *tile, float_form form) { float_loop(tile, form, false); }

NBF_NOINLINE static void f32_one_row(const nbf_tile *t) {
    with_form(loop_one_row, t, &t->weights->tensor, true);
}
NBF_NOINLINE static void f32_rows(const nbf_tile *t) {
    with_form(loop_rows, t, &t->weights->tensor, false);
}

static void floating(const nbf_tile *t) { (t->rows == 1 ? f32_one_row : f32_rows)(t); }

#define FLOAT_KERNELS {NBF_CLASS_DENSE | NBF_CLASS_CODES, NBF_IN_F32, NBF_X_STEPS, .tile = floating}

#endif
