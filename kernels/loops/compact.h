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
    int step;  /* if the table rises evenly by this much, so that it need not be looked up; or 0 */
    /* If set, each group has a scale of this type, which is read where it lies, and x is int8. */
    nbf_type scale_type;
    bool offsets; /* likewise, added */
} row_variant;

/* A table of under 32 steps is stored counting up from zero, and takes the dot product for 5 bits.
 */
enum { NARROW_TABLE = 5 };

typedef struct row_state {
    bytes table;
    int zero_point, block_shift;
    bool shifted;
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

/* The products of a group, which starts at quad `first` of the chunk. */
NBF_INLINE void dot_group(ints dot[2][DOT_VECTORS], chunk_codes *w, const row_state *r,
                          const nbf_pair *x, const int first, const int limbs,
                          const row_variant variant) {
    const bool looks_up = variant.table && !variant.step;
    const bool compensated = variant.step < 2 && (variant.width < 8 || byte_zero_point());
    const int quads = (int)nbf_min(variant.group / 4, looks_up ? quads_held() : 8);
    const int32_t compensation[2] = {(x->compensation4[0] >> 3) * r->zero_point,
                                     (x->compensation4[1] >> 3) * r->zero_point};
    NBF_UNROLL
    for (int q = 0; q < variant.group / 4; q += quads) {
        ints part[2][DOT_VECTORS];
        if ((first + q) % quads_held() == 0 && looks_up)
            look_up_chunk(w, r->table, first + q, quads_held());
        if (first + q == 0) arrange(w, 8);
        dot_slots(part, w, x->codes + q / 2, compensation,
                  (dot_variant){variant.width, first + q, quads, compensated && !q}, limbs);
        NBF_UNROLL
        for (int i = 0; i < limbs * DOT_VECTORS; i++) {
            const int slot = i / DOT_VECTORS, v = i % DOT_VECTORS;
            dot[slot][v] = variant.step > 1 ? part[slot][v] * variant.step + compensation[slot]
                           : q              ? part[slot][v] + dot[slot][v]
                                            : part[slot][v];
        }
    }
    if (limbs == 2) join_limbs(dot);
}

NBF_INLINE floats entry_in_row(const uint8_t *const *plane, int64_t block, unsigned v,
                               const nbf_type type) {
    return widen_in_panel(plane[v / PANEL_VECTORS] + block * (NBF_PANEL * nbf_bits(type) / 8),
                          v % PANEL_VECTORS * LANES, type);
}

/* `p` has the codes as they are stored; and its entries as the variant says, or else a slab's. */
NBF_INLINE void add_row_chunk(floats *sums, const panels *p, const row_state *r, unsigned vector,
                              int64_t chunk, const nbf_pair *x, const int limbs,
                              const row_variant variant) {
    const nbf_type type = variant.scale_type ? variant.scale_type : NBF_F32;
    const int groups = NBF_CHUNK / variant.group;
    chunk_codes w;
    load_chunk(&w, p->codes, vector, chunk * variant.bits, variant.bits, 8, false);
    NBF_UNROLL
    for (int g = 0; g < groups; g++) {
        const int64_t block = variant.scale_type
                                  ? chunk * groups + g
                                  : (chunk * NBF_CHUNK + g * variant.group) >> r->block_shift;
        ints dot[2][DOT_VECTORS];
        dot_group(dot, &w, r, x + g, g * variant.group / 4, limbs, variant);
        NBF_UNROLL
        for (unsigned v = vector; v < vector + DOT_VECTORS; v++) {
            const floats scale = entry_in_row(p->scales, block, v, type);
            sums[v] = fused(to_floats(dot[0][v - vector]) * scale, splat(x[g].scale[0]), sums[v]);
            if (variant.table || !(variant.scale_type ? variant.offsets : r->shifted)) continue;
            floats shift = entry_in_row(p->offsets, block, v, type);
            if (variant.offsets)
                shift = shift_of(scale, shift, splat((float)r->zero_point), NBF_OFFSET_ADDED);
            sums[v] = fused(shift, splat(x[g].sum[0]), sums[v]);
        }
    }
}

/* Returns the activations that follow. */
NBF_INLINE const nbf_pair *add_row_chunks(floats *sums, const panels *p, const row_state *r,
                                          const nbf_pair *x, const int limbs,
                                          const row_variant variant) {
    const int entry_bytes =
        NBF_CHUNK / variant.group * NBF_PANEL * nbf_bits(variant.scale_type) / 8;
    for (int64_t chunk = 0; chunk < p->k / NBF_CHUNK; chunk++, x += NBF_CHUNK / variant.group) {
        NBF_UNROLL
        for (int i = 0; i < NBF_TILE_PANELS; i++) {
            if (entry_bytes) nbf_prefetch(p->scales[i], chunk * entry_bytes + PARAMETERS_AHEAD);
            if (variant.offsets)
                nbf_prefetch(p->offsets[i], chunk * entry_bytes + PARAMETERS_AHEAD);
        }
        NBF_UNROLL
        for (unsigned v = 0; v < TILE_VECTORS; v += DOT_VECTORS)
            add_row_chunk(sums, p, r, v, chunk, x, limbs, variant);
    }
    return x;
}

NBF_INLINE void one_row_loop(const nbf_tile *t, const int limbs, const row_variant variant) {
    const nbf_weights *w = t->weights;
    row_state r = {.zero_point = !variant.table      ? zero_point_of(&w->tensor)
                                 : variant.width < 8 ? -w->int_table.lowest
                                                     : byte_zero_point(),
                   .shifted = !variant.table &&
                              (w->tensor.offset_kind || nbf_is_unsigned(w->tensor.type))};
    r.table = table_plus(w, r.zero_point);
    const nbf_pair *x = t->x;
    floats sums[TILE_VECTORS];
    load_row_sums(sums, t);
    if (variant.scale_type) {
        const panels p = panels_of(t);
        add_row_chunks(sums, &p, &r, x, limbs, variant);
    } else {
        slab s;
        start_slabs(&s, t);
        r.block_shift = s.block_shift;
        while (next_slab(&s, w->int_table.unit)) {
            if (r.shifted) make_shifts(&s);
            const panels p = s.wide;
            x = add_row_chunks(sums, &p, &r, x, limbs, variant);
        }
    }
    store_row_sums(t, sums);
}

NBF_INLINE bool has_plain_entries(const nbf_tile *t, const row_variant variant) {
    const nbf_tensor *w = &t->weights->tensor;
    return t->limbs == 1 && w->scale.type == variant.scale_type &&
           w->scale.block[1] == variant.group && !w->super_scale.type && !w->super_offset.type &&
           t->weights->int_table.unit == 1 &&
           (variant.offsets ? w->offset_kind == NBF_OFFSET_ADDED && w->offset.type == w->scale.type
                            : !w->offset_kind && !nbf_kernel_midpoint(w)) &&
           (!variant.offsets || nbf_is_unsigned(w->type));
}

NBF_INLINE bool rises_evenly(const nbf_int_table *table, const row_variant variant) {
    for (int code = 0; code < 1 << variant.bits; code++)
        if (table->values[code] != table->lowest + code * variant.step) return false;
    return true;
}

NBF_INLINE bool run_if_it_fits(const nbf_tile *t, const row_variant variant) {
    const nbf_weights *w = t->weights;
    const bool narrow = w->int_table.highest - w->int_table.lowest < 1 << NARROW_TABLE;
    if (nbf_bits(w->tensor.type) != variant.bits || t->group != variant.group ||
        (w->class == NBF_CLASS_INT_TABLE) != variant.table ||
        (variant.table && variant.width < 8 && !narrow) ||
        (variant.scale_type && !has_plain_entries(t, variant)) ||
        (variant.step && !rises_evenly(&w->int_table, variant)))
        return false;
    if (variant.scale_type || t->limbs == 1)
        one_row_loop(t, 1, variant);
    else
        one_row_loop(t, 2, variant);
    return true;
}

#define FITS(...) run_if_it_fits(t, (row_variant){.bits = __VA_ARGS__})

// clang-format off
NBF_MAYBE_UNUSED static void compact_one_row(const nbf_tile *t) {
    const bool done = t->weights->k % NBF_CHUNK == 0 && (
        FITS(4, NARROW_TABLE, true, 32, .scale_type = NBF_GGUF_E8M0) ||  /* MXFP4 */
        FITS(4, NARROW_TABLE, true, 16, .scale_type = NBF_GGUF_E4M3) ||  /* NVFP4 */
        FITS(4, 8, true, 32, .scale_type = NBF_F16) ||                   /* IQ4_NL */
        FITS(5, 5, false, 32, .scale_type = NBF_F16) ||                  /* Q5_0 */
        FITS(5, 5, false, 32, .scale_type = NBF_F16, .offsets = true) || /* Q5_1 */
        FITS(4, NARROW_TABLE, true, .group = 32) ||                      /* FP4 in other formats */
        FITS(4, NARROW_TABLE, true, .group = 16) ||
        FITS(4, 8, true, .group = 32) ||                                 /* IQ4_XS, IQ3 */
        FITS(2, 4, true, 32, .step = 1) ||                               /* Q2_0, ternary */
        FITS(1, 4, true, 32, .step = 2) ||                               /* Q1_0 */
        FITS(2, NARROW_TABLE, true, .group = 32) ||                      /* uneven tables */
        FITS(1, NARROW_TABLE, true, .group = 32) ||
        FITS(2, 4, false, .group = 16) ||                                /* Q2_K */
        FITS(3, 4, false, .group = 16) ||                                /* Q3_K */
        FITS(6, 6, false, .group = 16) ||                                /* Q6_K */
        FITS(2, 4, false, .group = 32) ||                                /* MLX, GPTQ, Q5_K */
        FITS(3, 4, false, .group = 32) ||
        FITS(5, 5, false, .group = 32) ||
        FITS(6, 6, false, .group = 32));
    if (!done) compact_rows(t);
}
// clang-format on

#endif
