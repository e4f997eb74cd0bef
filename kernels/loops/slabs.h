/* Compact weights are taken a slab of K at a time. Its scales and offsets are widened into L1, and
 * its codes too if a loop asks, so that the loops for wide weights serve every type. */
#ifndef NBF_LOOPS_SLABS_H
#define NBF_LOOPS_SLABS_H

#include "kernels/loops/panels.h"

/* A slab holds whole groups of activations, and merged grids start afresh with each. */
enum { SLAB = NBF_SUPER_BLOCK, MOST_STEPS = SLAB / NBF_MIN_BLOCK };

/* Walks along a grid's entries for both panels. */
typedef struct cursor {
    const uint8_t *panels[NBF_TILE_PANELS];
    nbf_type type;
    int64_t at, bytes;   /* of the block in hand */
    int64_t block, left; /* of K: in a block, and until the next */
} cursor;

typedef struct slab {
    /* The slab as wide weights. Its `block` is a power of two along which every grid is constant.
     */
    panels wide;
    const nbf_tile *tile;
    int64_t first;                         /* of K */
    const uint8_t *codes[NBF_TILE_PANELS]; /* as they are stored */
    int block_shift;
    cursor cursors[NBF_TABLE];
    _Alignas(64) float scales[NBF_TILE_PANELS][MOST_STEPS][NBF_PANEL];
    float offsets[NBF_TILE_PANELS][MOST_STEPS][NBF_PANEL];
    uint8_t widened[NBF_TILE_PANELS][SLAB * NBF_PANEL];
} slab;

/* The next `count` steps, which end in one block or are a block each, have been read. */
NBF_INLINE void advance(cursor *c, int64_t count, int64_t step) {
    const int64_t passed = c->block == step ? count : (c->left -= count * step) <= 0;
    if (c->left <= 0) c->left = c->block;
    c->at += passed * c->bytes;
}

/* How many steps, at most `most`, advance can take at once. */
NBF_INLINE int64_t steps_at_once(const cursor *c, int64_t most, int shift) {
    return nbf_min(most, ((c->left - 1) >> shift) + 1);
}

typedef float (*entry_rows)[MOST_STEPS][NBF_PANEL];

/* Entries `from` to `to` of the slab are `factor` times the grid's, or `factor` if it is absent. */
NBF_INLINE void expand_run(entry_rows out, const cursor *c, int64_t stride, int64_t from,
                           int64_t to, const floats *factor, const nbf_type type) {
    const uint8_t *const entries[] = {c->panels[0], c->panels[1]};
    for (int64_t i = from, at = c->at; i < to; i++, at += stride) {
        NBF_UNROLL
        for (int v = 0; v < TILE_VECTORS; v++) {
            const int panel = v / PANEL_VECTORS, lane = v % PANEL_VECTORS * LANES;
            store_floats(&out[panel][i][lane],
                         type ? factor[v] * widen_in_panel(entries[panel] + at, lane, type)
                              : factor[v]);
        }
    }
}

static NBF_NOINLINE void expand(entry_rows out, slab *s, nbf_part part, float unit) {
    cursor *c = &s->cursors[part], *super = &s->cursors[nbf_super_part(part)];
    const int shift = s->block_shift;
    const int64_t step = s->wide.block, steps = ((s->wide.k - 1) >> shift) + 1;
    const int64_t stride = c->block == step ? c->bytes : 0, start = c->at;
    for (int64_t from = 0, count = 0; from < steps; from += count) {
        floats factor[TILE_VECTORS];
        const uint8_t *const level[] = {super->panels[0] + super->at, super->panels[1] + super->at};
        if (super->type) load_floats_plane(factor, level, 0, super->type);
        NBF_UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            factor[v] = super->type ? factor[v] * unit : splat(unit);
        count = steps_at_once(super, stride ? steps - from : steps_at_once(c, steps - from, shift),
                              shift);
        switch (c->type) {
        case NBF_F32: expand_run(out, c, stride, from, from + count, factor, NBF_F32); break;
        case NBF_F16: expand_run(out, c, stride, from, from + count, factor, NBF_F16); break;
        case NBF_BF16: expand_run(out, c, stride, from, from + count, factor, NBF_BF16); break;
        case NBF_I8: expand_run(out, c, stride, from, from + count, factor, NBF_I8); break;
        case NBF_U8: expand_run(out, c, stride, from, from + count, factor, NBF_U8); break;
        case NBF_I4: expand_run(out, c, stride, from, from + count, factor, NBF_I4); break;
        case NBF_U4: expand_run(out, c, stride, from, from + count, factor, NBF_U4); break;
        case NBF_F8_E4M3:
            expand_run(out, c, stride, from, from + count, factor, NBF_F8_E4M3);
            break;
        case NBF_F8_E5M2:
            expand_run(out, c, stride, from, from + count, factor, NBF_F8_E5M2);
            break;
        case NBF_F8_E8M0:
            expand_run(out, c, stride, from, from + count, factor, NBF_F8_E8M0);
            break;
        case NBF_GGUF_E4M3:
            expand_run(out, c, stride, from, from + count, factor, NBF_GGUF_E4M3);
            break;
        case NBF_GGUF_E8M0:
            expand_run(out, c, stride, from, from + count, factor, NBF_GGUF_E8M0);
            break;
        default: expand_run(out, c, stride, from, from + count, factor, NBF_TYPE_DEFAULT); break;
        }
        advance(c, count, step);
        advance(super, count, step);
    }
    for (int64_t at = start; at < c->at; at += NBF_LINE)
        for (int i = 0; i < NBF_TILE_PANELS; i++) nbf_prefetch(c->panels[i], at + PARAMETERS_AHEAD);
}

/* The most significant bits that a value of `type` can have. */
NBF_INLINE int digits_of(nbf_type type) {
    return type == NBF_F32 ? 24 : type == NBF_F16 ? 11 : (int)nbf_min(8, nbf_bits(type));
}

static NBF_NOINLINE void start_slabs(slab *s, const nbf_tile *t) {
    const nbf_weights *w = t->weights;
    const nbf_tensor *tensor = &w->tensor;
    int64_t runs = SLAB;
    for (nbf_part part = NBF_SCALES; part <= NBF_TABLE; part++) {
        const nbf_grid *grid = nbf_grid_of(tensor, part);
        const int64_t block = grid->type ? grid->block[1] : w->k;
        if (block != w->k) runs |= block;
        if (part == NBF_TABLE) break;
        s->cursors[part] = (cursor){.type = grid->type,
                                    .bytes = (int64_t)nbf_stream_bytes(grid->type, NBF_PANEL),
                                    .block = block,
                                    .left = block};
        for (int i = 0; i < NBF_TILE_PANELS; i++)
            s->cursors[part].panels[i] = nbf_panel_start(w, part, t->panel[i]);
    }
    s->tile = t;
    s->first = -SLAB;
    s->block_shift = __builtin_ctzll((uint64_t)runs);
    s->wide =
        (panels){.type = nbf_wide_type(tensor->type),
                 .scale_type = NBF_F32,
                 .offset_type = tensor->offset.type ? NBF_F32 : NBF_TYPE_DEFAULT,
                 .offset_kind = tensor->offset_kind,
                 .exact_products = digits_of(tensor->super_scale.type) +
                                       digits_of(tensor->scale.type) + digits_of(tensor->type) <=
                                   digits_of(NBF_F32),
                 .block = (int64_t)1 << s->block_shift};
    for (int i = 0; i < NBF_TILE_PANELS; i++) {
        s->wide.scales[i] = (const uint8_t *)s->scales[i];
        s->wide.offsets[i] = (const uint8_t *)s->offsets[i];
    }
}

/* Moves on, and widens the scales, times `unit`, and the offsets. False at the end of K. */
NBF_INLINE bool next_slab(slab *s, float unit) {
    const nbf_weights *w = s->tile->weights;
    s->first += SLAB;
    if (s->first >= w->k) return false;
    s->wide.k = nbf_min(SLAB, w->k - s->first);
    NBF_UNROLL
    for (int i = 0; i < NBF_TILE_PANELS; i++)
        s->wide.codes[i] = s->codes[i] = nbf_panel_start(w, NBF_CODES, s->tile->panel[i]) +
                                         nbf_stream_bytes(w->tensor.type, s->first * NBF_PANEL);
    for (nbf_part part = NBF_SCALES; w->merged_bytes && part < NBF_TABLE; part++)
        s->cursors[part].at = s->first / SLAB * w->merged_bytes;
    expand(s->scales, s, NBF_SCALES, unit);
    if (s->wide.offset_type) expand(s->offsets, s, NBF_OFFSETS, 1);
    return true;
}

/* How fields become lines of 4 or 8 bits: they index `meanings` if they have at most 4 bits, and
 * otherwise its first byte is added to them. */
typedef struct widening {
    bytes meanings;
    bool nibbles;
} widening;

NBF_INLINE void widen_fields(slab *s, const widening how, const int bits) {
    const int64_t chunks = nbf_ceil_div(s->wide.k, NBF_CHUNK);
    const uint8_t *const codes[] = {s->codes[0], s->codes[1]};
    const bool nibbles = bits <= 4 && how.nibbles;
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        for (unsigned v = 0; v < TILE_VECTORS; v++) {
            uint8_t *out = s->widened[v / PANEL_VECTORS] + v % PANEL_VECTORS * sizeof(ints) +
                           chunk * (nibbles ? 4 : 8) * NBF_LINE;
            ints quad[8];
            load_fields(quad, codes, v, chunk * bits, bits, 8, false);
            NBF_UNROLL
            for (int q = 0; q < 8; q++)
                quad[q] = (ints)(bits <= 4 ? shuffle_bytes(how.meanings, (bytes)quad[q])
                                           : (bytes)quad[q] + how.meanings[0]);
            NBF_UNROLL
            for (int q = 0; q < 8; q += 2) {
                if (nibbles) {
                    store_ints(out + q / 2 * NBF_LINE, quad[q] | (ints)((words)quad[q + 1] << 4));
                } else {
                    store_ints(out + q * NBF_LINE, quad[q]);
                    store_ints(out + (q + 1) * NBF_LINE, quad[q + 1]);
                }
            }
        }
    }
}

static NBF_NOINLINE void widen_codes(slab *s, const widening *how) {
    switch (nbf_bits(s->tile->weights->tensor.type)) {
    case 1: widen_fields(s, *how, 1); break;
    case 2: widen_fields(s, *how, 2); break;
    case 3: widen_fields(s, *how, 3); break;
    case 4: widen_fields(s, *how, 4); break;
    case 5: widen_fields(s, *how, 5); break;
    case 6: widen_fields(s, *how, 6); break;
    default: widen_fields(s, *how, 7); break;
    }
    for (int i = 0; i < NBF_TILE_PANELS; i++) s->wide.codes[i] = s->widened[i];
}

/* Adds to every field. */
NBF_INLINE widening adding(int addend, int bits) {
    widening how = {.nibbles = bits <= 4};
    for (size_t i = 0; i < sizeof how.meanings; i++)
        how.meanings[i] = (uint8_t)((int)i % 16 + addend);
    return how;
}

/* The field that stands for the signed code 0. */
NBF_INLINE int zero_point_of(const nbf_tensor *t) {
    return nbf_is_signed(t->type) ? nbf_code_count(t->type) / 2 : nbf_kernel_midpoint(t);
}

/* From integers of any width to their wide type, whose nibbles are 8 more than the signed code. */
NBF_INLINE widening widening_of_integers(const nbf_tensor *t) {
    const int bits = nbf_bits(t->type);
    return adding((bits <= 4 ? 8 : 0) - zero_point_of(t), bits);
}

#endif
