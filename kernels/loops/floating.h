/* The f32 kernel for interleaved weights, dense or quantized. As in the integer kernel, weights
 * are decoded into registers once and the rows pass by. */
#ifndef NBF_LOOPS_FLOATING_H
#define NBF_LOOPS_FLOATING_H

#include "kernels/loops/decode.h"
#include "kernels/loops/panels.h"

typedef struct block_parameters {
    floats scale[TILE_VECTORS], offset[TILE_VECTORS];
    /* The rest is for lookup.h. */
    floats subtracted[TILE_VECTORS];
    const uint8_t *table[NBF_TILE_PANELS];
    ints starts[TILE_VECTORS];
} block_parameters;

/* The weight of vector v at K = step * NBF_FLOAT_STEP + k, but for a scale that factors out. */
typedef floats weight_loader(const panels *p, const block_parameters *b, unsigned v, int64_t step,
                             int k, float_variant variant);

/* The value there, of weights that lie as floats. */
NBF_INLINE floats load_value(const panels *p, unsigned v, int64_t step, const int k,
                             const nbf_type type) {
    const int64_t bytes_per_k = NBF_PANEL * nbf_bits(type) / 8;
    const uint8_t *start = p->codes[v / PANEL_VECTORS] + (step * NBF_FLOAT_STEP + k) * bytes_per_k;
    if (v % PANEL_VECTORS == 0 && k * bytes_per_k % NBF_LINE == 0) nbf_prefetch(start, CODES_AHEAD);
    return widen_in_panel(start, v % PANEL_VECTORS * LANES, type);
}

/* The words that hold the code there, and which of their fields it is. */
NBF_INLINE words load_words(const panels *p, unsigned v, int64_t step, const int k,
                            const int bits) {
    const uint8_t *start =
        p->codes[v / PANEL_VECTORS] + (bits == 4 ? step : 2 * step + k / 4) * NBF_LINE;
    if (v % PANEL_VECTORS == 0 && k * bits % 32 == 0) nbf_prefetch(start, CODES_AHEAD);
    words stored = (words)load_ints(start + v % PANEL_VECTORS * sizeof(ints));
    NBF_IN_REGISTER(stored);
    return stored;
}

NBF_INLINE int field_in_word(const int k, const int bits) {
    return bits == 4 ? k % 4 * 2 + k / 4 : k % 4;
}

NBF_INLINE floats load_weight(const panels *p, const block_parameters *b, unsigned v, int64_t step,
                              const int k, const float_variant variant) {
    const int bits = nbf_bits(variant.type);
    if (nbf_is_float(variant.type)) return load_value(p, v, step, k, variant.type);
    return weight_at(load_words(p, v, step, k, bits), field_in_word(k, bits), bits == 8,
                     b->scale[v], b->offset[v], variant);
}

/* One row: nothing shares the decoded weights, so the scale is applied to their sum instead. */
NBF_INLINE void step_one_row(weight_loader *const load, const panels *p, const block_parameters *b,
                             int64_t step, const float *x, floats *sums,
                             const float_variant variant) {
    NBF_UNROLL
    for (unsigned vector = 0; vector < TILE_VECTORS; vector += FLOAT_VECTORS) {
        floats part[FLOAT_VECTORS];
        NBF_UNROLL
        for (unsigned i = 0; i < NBF_FLOAT_STEP * FLOAT_VECTORS; i++) {
            const unsigned v = i % FLOAT_VECTORS;
            const int k = (int)(i / FLOAT_VECTORS);
            const floats w = load(p, b, vector + v, step, k, variant);
            part[v] = k ? madd(w, splat_activation(x, k), part[v]) : w * splat_activation(x, 0);
        }
        NBF_UNROLL
        for (unsigned v = vector; v < vector + FLOAT_VECTORS; v++)
            sums[v] = scale_factors_out(variant) ? madd(part[v - vector], b->scale[v], sums[v])
                                                 : sums[v] + part[v - vector];
    }
}

NBF_INLINE void pass_float_rows(floats w[FLOAT_DEPTH][FLOAT_VECTORS], const float *x,
                                const int first, floats *sums, int rows) {
    NBF_UNROLL_TWICE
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

NBF_INLINE void step_rows(weight_loader *const load, const panels *p, const block_parameters *b,
                          int64_t step, const float *x, floats *sums, int rows,
                          const float_variant variant) {
    NBF_UNROLL
    for (int first = 0; first < NBF_FLOAT_STEP; first += FLOAT_DEPTH) {
        for (unsigned vector = 0; vector < TILE_VECTORS; vector += FLOAT_VECTORS) {
            floats w[FLOAT_DEPTH][FLOAT_VECTORS];
            NBF_UNROLL
            for (unsigned i = 0; i < FLOAT_VECTORS; i++) {
                const unsigned v = vector + i;
                NBF_UNROLL
                for (int k = 0; k < FLOAT_DEPTH; k++) {
                    w[k][i] = load(p, b, v, step, first + k, variant);
                    if (scale_factors_out(variant)) w[k][i] *= b->scale[v];
                }
            }
            pass_float_rows(w, x, first, sums + vector, rows);
        }
    }
}

typedef struct float_work {
    const nbf_tile *tile;
    const panels *panels;
} float_work;

NBF_INLINE void float_loop(const float_work *work, const float_variant variant,
                           const bool one_row) {
    const nbf_tile *t = work->tile;
    const panels p = *work->panels;
    const int rows = one_row ? 1 : t->rows;
    const int64_t x_step = (one_row ? 1 : t->x_rows) * NBF_FLOAT_STEP;
    const int64_t steps = nbf_ceil_div(p.k, NBF_FLOAT_STEP);
    const int64_t steps_per_block =
        nbf_is_float(variant.type) ? steps : nbf_ceil_div(p.block, NBF_FLOAT_STEP);
    const float *x = p.x;
    floats *sums = (floats *)t->sums, row_sums[TILE_VECTORS];
    if (one_row) load_row_sums(row_sums, t);
    block_parameters b;
    NBF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) b.scale[v] = b.offset[v] = (floats){0};
    for (int64_t step = 0, block = 0, next_block = 0; step < steps; step++) {
        if (step == next_block && !nbf_is_float(variant.type)) {
            load_scales(b.scale, &p, block);
            if (variant.kind != NBF_OFFSET_NONE) load_offsets(b.offset, &p, block);
            block++;
            next_block += steps_per_block;
        }
        if (one_row)
            step_one_row(load_weight, &p, &b, step, x, row_sums, variant);
        else
            step_rows(load_weight, &p, &b, step, x, sums, rows, variant);
        x += x_step;
    }
    if (one_row) store_row_sums(t, row_sums);
}

/* Dense weights have no streams but their panels'. Taking the two halves of K in turn makes four,
 * which on Zen 3 come an eighth faster. K is padded to whole chunks. */
NBF_INLINE void dense_one_row(const float_work *work, const float_variant variant) {
    const panels p = *work->panels;
    const int64_t half = nbf_ceil_div(p.k, 2 * NBF_FLOAT_STEP);
    const block_parameters none = {0};
    floats sums[TILE_VECTORS];
    load_row_sums(sums, work->tile);
    for (int64_t i = 0; i < 2 * half; i++) {
        const int64_t step = (i >> 1) + (i & 1) * half;
        step_one_row(load_weight, &p, &none, step, (const float *)p.x + step * NBF_FLOAT_STEP, sums,
                     variant);
    }
    store_row_sums(work->tile, sums);
}

NBF_INLINE void loop_one_row(const void *work, float_variant variant) {
    if (nbf_is_float(variant.type))
        dense_one_row(work, variant);
    else
        float_loop(work, variant, true);
}
NBF_INLINE void loop_rows(const void *work, float_variant variant) {
    float_loop(work, variant, false);
}

/* Only this has fused variants, since only here does decoding set the speed. */
NBF_NOINLINE static void f32_one_row(const nbf_tile *t, const panels *p) {
    with_variant(loop_one_row, &(float_work){t, p},
                 (float_variant){p->type, p->offset_kind, p->exact_products});
}
NBF_NOINLINE static void f32_rows(const nbf_tile *t, const panels *p) {
    with_variant(loop_rows, &(float_work){t, p}, (float_variant){p->type, p->offset_kind, false});
}

/* Adds the products of `p` to the tile's sums. */
static void floating_panels(const nbf_tile *t, const panels *p) {
    (t->rows == 1 ? f32_one_row : f32_rows)(t, p);
}

static void floating(const nbf_tile *t) {
    const panels p = panels_of(t);
    floating_panels(t, &p);
}

#endif
