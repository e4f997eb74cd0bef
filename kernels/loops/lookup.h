/* The f32 kernels for compact weights. Integers are widened a slab at a time, and run as wide
 * weights do. Tables and FP8 have loops of their own, which differ only in how a weight is read. */
#ifndef NBF_LOOPS_LOOKUP_H
#define NBF_LOOPS_LOOKUP_H

#include "kernels/loops/floating.h"
#include "kernels/loops/slabs.h"

static void widened_floating(const nbf_tile *t) {
    const nbf_tensor *tensor = &t->weights->tensor;
    const widening how = widening_of_integers(tensor);
    slab s;
    start_slabs(&s, t);
    while (next_slab(&s, 1)) {
        if (s.wide.type != tensor->type) widen_codes(&s, &how);
        s.wide.x = (const float *)t->x + s.first * t->x_rows;
        floating_panels(t, &s.wide);
    }
}

/* A code's value, and with offsets the whole weight. */
NBF_INLINE floats finish_weight(floats value, const block_parameters *b, unsigned v,
                                const float_variant variant) {
    if (variant.kind == NBF_OFFSET_NONE) return value;
    return b->scale[v] * (value - b->subtracted[v]) + b->offset[v];
}

NBF_INLINE floats load_fp8(const panels *p, const block_parameters *b, unsigned v, int64_t step,
                           const int k, const float_variant variant) {
    return finish_weight(load_value(p, v, step, k, variant.type), b, v, variant);
}

NBF_INLINE floats load_shuffled(const panels *p, const block_parameters *b, unsigned v,
                                int64_t step, const int k, const float_variant variant) {
    const floats value = look_up_nibbles(b->table[v / PANEL_VECTORS], load_words(p, v, step, k, 4),
                                         field_in_word(k, 4));
    return finish_weight(value, b, v, variant);
}

NBF_INLINE floats load_gathered(const panels *p, const block_parameters *b, unsigned v,
                                int64_t step, const int k, const float_variant variant) {
    const int bits = nbf_bits(variant.type);
    const words codes = load_words(p, v, step, k, bits) >> field_in_word(k, bits) * bits;
    const ints indices = b->starts[v] + (ints)(codes & ((1u << bits) - 1));
    return finish_weight(gather(b->table[v / PANEL_VECTORS], indices), b, v, variant);
}

/* Where the tables of a tile's features lie. */
typedef struct tables {
    const uint8_t *first[NBF_TILE_PANELS]; /* that of the panel's first feature, at K = 0 */
    int32_t starts[NBF_TILE_COLUMNS];      /* from there to each feature's, in floats */
    int64_t block, bytes;                  /* along K, and of one table */
    bool shared;                           /* by all the features of each panel */
} tables;

static void find_tables(tables *out, const nbf_tile *t) {
    const nbf_weights *w = t->weights;
    const nbf_grid *grid = &w->tensor.table;
    const uint8_t *data =
        grid->type ? grid->data : (const void *)nbf_traits_of(w->tensor.type)->table;
    const int64_t entries = nbf_code_count(w->tensor.type);
    *out = (tables){.first = {data, data},
                    .block = grid->type ? grid->block[1] : w->k,
                    .bytes = entries * (int64_t)sizeof(float),
                    .shared = true};
    if (!grid->type || grid->block[0] == w->n) return;
    const int64_t across = nbf_ceil_div(w->k, out->block);
    for (int i = 0; i < NBF_TILE_PANELS; i++) {
        const int64_t top = t->panel[i] * NBF_PANEL, first = top / grid->block[0];
        out->first[i] += first * across * out->bytes;
        for (int64_t lane = 0; lane < NBF_PANEL && top + lane < w->n; lane++)
            out->starts[i * NBF_PANEL + lane] =
                (int32_t)(((top + lane) / grid->block[0] - first) * across * entries);
    }
    out->shared = grid->block[0] % NBF_PANEL == 0;
}

NBF_INLINE void load_block(block_parameters *b, const slab *s, const tables *where, int64_t block,
                           const float_variant variant) {
    const int64_t k = s->first + block * s->wide.block;
    load_plane(b->scale, s->wide.scales, block, NBF_F32);
    if (variant.kind && s->wide.offset_kind)
        load_plane(s->wide.offset_kind == NBF_OFFSET_ADDED ? b->offset : b->subtracted,
                   s->wide.offsets, block, NBF_F32);
    if (!nbf_is_integer(variant.type)) return;
    const int64_t along = k < where->block ? 0 : k / where->block * where->bytes;
    NBF_UNROLL
    for (int i = 0; i < NBF_TILE_PANELS; i++) b->table[i] = where->first[i] + along;
}

/* `type` is that of the lines, once widened. Only the loop for rows takes offsets. */
NBF_INLINE void lookup_loop(const nbf_tile *t, const tables *where, weight_loader *const load,
                            const nbf_type type, const bool one_row) {
    const float_variant variant = {type, one_row ? NBF_OFFSET_NONE : NBF_OFFSET_ADDED, false};
    const int rows = one_row ? 1 : t->rows, bits = nbf_bits(t->weights->tensor.type);
    const int64_t x_step = (one_row ? 1 : t->x_rows) * NBF_FLOAT_STEP;
    const widening how = adding(0, bits);
    const float *x = t->x;
    floats row_sums[TILE_VECTORS];
    if (one_row) load_row_sums(row_sums, t);
    block_parameters b = {0};
    memcpy(b.starts, where->starts, sizeof b.starts);
    slab s;
    start_slabs(&s, t);
    while (next_slab(&s, 1)) {
        if (bits != nbf_bits(type)) widen_codes(&s, &how);
        const panels p = s.wide;
        const int64_t steps = nbf_ceil_div(p.k, NBF_FLOAT_STEP);
        for (int64_t step = 0, block = 0; step < steps; block++) {
            load_block(&b, &s, where, block, variant);
            for (const int64_t end = nbf_min(steps, step + p.block / NBF_FLOAT_STEP); step < end;
                 step++, x += x_step) {
                if (one_row)
                    step_one_row(load, &p, &b, step, x, row_sums, variant);
                else
                    step_rows(load, &p, &b, step, x, (floats *)t->sums, rows, variant);
            }
        }
    }
    if (one_row) store_row_sums(t, row_sums);
}

NBF_INLINE void lookup_variants(const nbf_tile *t, const bool one_row) {
    const nbf_tensor *tensor = &t->weights->tensor;
    tables where;
    find_tables(&where, t);
    /* A shuffle reads 16 entries. A single short table is followed by its plane's padding. */
    const bool fills = nbf_bits(tensor->type) == 4 || (int64_t)tensor->table.bytes == where.bytes;
    if (tensor->type == NBF_F8_E4M3)
        lookup_loop(t, &where, load_fp8, NBF_F8_E4M3, one_row);
    else if (tensor->type == NBF_F8_E5M2)
        lookup_loop(t, &where, load_fp8, NBF_F8_E5M2, one_row);
    else if (nbf_bits(tensor->type) > 4)
        lookup_loop(t, &where, load_gathered, NBF_U8, one_row);
    else if (where.shared && fills)
        lookup_loop(t, &where, load_shuffled, NBF_U4, one_row);
    else
        lookup_loop(t, &where, load_gathered, NBF_U4, one_row);
}

NBF_NOINLINE static void lookup_one_row(const nbf_tile *t) { lookup_variants(t, true); }
NBF_NOINLINE static void lookup_rows(const nbf_tile *t) { lookup_variants(t, false); }

static void lookup(const nbf_tile *t) {
    (t->rows == 1 && !t->weights->tensor.offset_kind ? lookup_one_row : lookup_rows)(t);
}

#endif
