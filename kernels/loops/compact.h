/* The integer kernels for compact weights, with the bits that they would give if widened. Rows
 * share the cost of widening a slab. One row cannot, so common types decode in their own loop. */
#ifndef NBF_LOOPS_COMPACT_H
#define NBF_LOOPS_COMPACT_H

#include "kernels/loops/integer.h"
#include "kernels/loops/slabs.h"

static void compact_rows(const nbf_tile *t) {
    const nbf_weights *w = t->weights;
    const bool table = w->class == NBF_CLASS_INT_TABLE;
    const bool nibbles = w->int_table.lowest >= -8 && w->int_table.highest <= 7;
    const widening how = table ? (widening){table_plus(w, nibbles ? 8 : 0), nibbles}
                               : widening_of_integers(&w->tensor);
    const int64_t pairs = SLAB / nbf_chunk_of(t->group) * nbf_pairs_of(t->x_rows, t->limbs);
    slab s;
    start_slabs(&s, t);
    if (table) s.wide.type = nibbles ? NBF_I4 : NBF_I8;
    while (next_slab(&s, w->int_table.unit)) {
        if (table || s.wide.type != w->tensor.type) widen_codes(&s, &how);
        s.wide.x = (const nbf_pair *)t->x + s.first / SLAB * pairs;
        integer_panels(t, &s.wide);
    }
}

/* The constants that a variant of the one-row loop is compiled for. */
typedef struct row_variant {
    int bits;
    int width; /* as in dot_variant, once decoded */
    bool table;
    int group; /* 16 or 32 */
} row_variant;

/* A table of under 32 steps is stored counting up from zero, and takes the dot product for 5 bits.
 */
enum { NARROW_TABLE = 5 };

typedef struct row_state {
    bytes table;
    int zero_point;
    bool shifted, two_limbs;
} row_state;

/* Makes the slab's offsets into shifts. */
static NBF_NOINLINE void make_shifts(slab *s) {
    const floats midpoint = splat((float)nbf_midpoint(s->wide.type));
    const nbf_offset_kind kind = s->wide.offset_kind;
    for (int64_t step = (s->wide.k - 1) >> s->block_shift; step >= 0; step--) {
        NBF_UNROLL
        for (int v = 0; v < TILE_VECTORS; v++) {
            const int panel = v / PANEL_VECTORS, lane = v % PANEL_VECTORS * LANES;
            float *place = &s->offsets[panel][step][lane];
            store_floats(place, shift_of(load_floats(&s->scales[panel][step][lane]),
                                         kind ? load_floats(place) : (floats){0}, midpoint, kind));
        }
    }
}

NBF_INLINE void add_row_chunk(floats *sums, const slab *s, const row_state *r, unsigned vector,
                              int64_t chunk, const nbf_pair *x, const row_variant variant) {
    const int quads = variant.group / 4;
    chunk_codes w;
    load_chunk(&w, s->codes, vector, chunk * variant.bits, variant.bits, 8, false);
    if (variant.table) look_up_chunk(&w, r->table, 8);
    arrange(&w, 8);
    NBF_UNROLL
    for (int first = 0; first < 8; first += quads) {
        const nbf_pair *group = x + first / quads;
        const int64_t step = (chunk * NBF_CHUNK + 4 * first) >> s->block_shift;
        const int32_t compensation[2] = {(group->compensation4[0] >> 3) * r->zero_point,
                                         (group->compensation4[1] >> 3) * r->zero_point};
        const dot_variant dots = {variant.width, first, quads,
                                  variant.width < 8 || byte_zero_point()};
        ints dot[2][DOT_VECTORS];
        if (r->two_limbs) {
            dot_slots(dot, &w, group->codes, compensation, dots, 2);
            join_limbs(dot);
        } else {
            dot_slots(dot, &w, group->codes, compensation, dots, 1);
        }
        NBF_UNROLL
        for (unsigned i = 0; i < DOT_VECTORS; i++) {
            const unsigned v = vector + i, panel = v / PANEL_VECTORS,
                           lane = v % PANEL_VECTORS * LANES;
            const floats scaled = to_floats(dot[0][i]) * load_floats(&s->scales[panel][step][lane]);
            sums[v] = fused(scaled, splat(group->scale[0]), sums[v]);
            if (!variant.table && r->shifted)
                sums[v] = fused(load_floats(&s->offsets[panel][step][lane]), splat(group->sum[0]),
                                sums[v]);
        }
    }
}

NBF_INLINE void one_row_loop(const nbf_tile *t, const row_variant variant) {
    const nbf_weights *w = t->weights;
    row_state r = {.two_limbs = t->limbs == 2,
                   .zero_point = !variant.table      ? zero_point_of(&w->tensor)
                                 : variant.width < 8 ? -w->int_table.lowest
                                                     : byte_zero_point(),
                   .shifted = !variant.table &&
                              (w->tensor.offset_kind || nbf_is_unsigned(w->tensor.type))};
    r.table = table_plus(w, r.zero_point);
    const nbf_pair *x = t->x;
    floats sums[TILE_VECTORS];
    load_row_sums(sums, t);
    slab s;
    start_slabs(&s, t);
    while (next_slab(&s, w->int_table.unit)) {
        if (r.shifted) make_shifts(&s);
        for (int64_t chunk = 0; chunk < s.wide.k / NBF_CHUNK;
             chunk++, x += NBF_CHUNK / variant.group) {
            NBF_UNROLL
            for (unsigned v = 0; v < TILE_VECTORS; v += DOT_VECTORS)
                add_row_chunk(sums, &s, &r, v, chunk, x, variant);
        }
    }
    store_row_sums(t, sums);
}

NBF_INLINE bool run_if_it_fits(const nbf_tile *t, const row_variant variant) {
    const nbf_weights *w = t->weights;
    const bool narrow = w->int_table.highest - w->int_table.lowest < 1 << NARROW_TABLE;
    if (nbf_bits(w->tensor.type) != variant.bits || t->group != variant.group ||
        (w->class == NBF_CLASS_INT_TABLE) != variant.table ||
        (variant.table && variant.width < 8 && !narrow))
        return false;
    one_row_loop(t, variant);
    return true;
}

NBF_MAYBE_UNUSED static void compact_one_row(const nbf_tile *t) {
    const bool done =
        t->weights->k % NBF_CHUNK == 0 &&
        (run_if_it_fits(t, (row_variant){4, NARROW_TABLE, true, 32}) || /* MXFP4 */
         run_if_it_fits(t, (row_variant){4, NARROW_TABLE, true, 16}) || /* NVFP4 */
         run_if_it_fits(t, (row_variant){4, 8, true, 32}) ||            /* IQ4_NL, IQ4_XS */
         run_if_it_fits(t, (row_variant){2, NARROW_TABLE, true, 32}) || /* Q2_0, ternary */
         run_if_it_fits(t, (row_variant){1, NARROW_TABLE, true, 32}) || /* Q1_0 */
         run_if_it_fits(t, (row_variant){2, 4, false, 16}) ||           /* Q2_K */
         run_if_it_fits(t, (row_variant){3, 4, false, 16}) ||           /* Q3_K */
         run_if_it_fits(t, (row_variant){6, 6, false, 16}) ||           /* Q6_K */
         run_if_it_fits(t, (row_variant){2, 4, false, 32}) ||           /* MLX, GPTQ, Q5_x, Q5_K */
         run_if_it_fits(t, (row_variant){3, 4, false, 32}) ||
         run_if_it_fits(t, (row_variant){5, 5, false, 32}) ||
         run_if_it_fits(t, (row_variant){6, 6, false, 32}));
    if (!done) compact_rows(t);
}

#endif
