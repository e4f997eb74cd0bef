/* Walking the panels of a tile. Vector v of a tile holds its columns from v * LANES on. */
#ifndef NBF_LOOPS_PANELS_H
#define NBF_LOOPS_PANELS_H

#include "kernels/loops/vectors.h"

/* Bytes ahead in each stream. On Zen 5, half as many cost four rows of int4 a fifth of their speed,
 * and on Zen 4, two super-blocks are up to a tenth slower. But Zen 3 streams faster from near by.
 */
#ifdef NEAR_PREFETCH
enum { CODES_AHEAD = 768, CODES_NEAR = 0, PARAMETERS_AHEAD = 256, SUPER_BLOCKS_AHEAD = 2 };
#else
enum { CODES_AHEAD = 3584, CODES_NEAR = 512, PARAMETERS_AHEAD = 768, SUPER_BLOCKS_AHEAD = 5 };
#endif

/* A range of K of a tile's wide weights, and the activations that go with it. */
typedef struct panels {
    const uint8_t *codes[NBF_TILE_PANELS], *scales[NBF_TILE_PANELS], *offsets[NBF_TILE_PANELS];
    nbf_type type, scale_type, offset_type;
    nbf_offset_kind offset_kind;
    bool exact_products; /* a scale times a code needs no rounding */
    int64_t k, block;
    const void *x;
} panels;

/* The whole of K. */
NBF_INLINE panels panels_of(const nbf_tile *t) {
    const nbf_weights *w = t->weights;
    const nbf_tensor *tensor = &w->tensor;
    panels p = {.type = tensor->type,
                .scale_type = tensor->scale.type,
                .offset_type = tensor->offset.type,
                .offset_kind = tensor->offset_kind,
                .exact_products = tensor->scale.type != NBF_F32,
                .k = w->k,
                .block = tensor->scale.block[1],
                .x = t->x};
    NBF_UNROLL
    for (int i = 0; i < NBF_TILE_PANELS; i++) {
        p.codes[i] = nbf_panel_start(w, NBF_CODES, t->panel[i]);
        p.scales[i] = nbf_panel_start(w, NBF_SCALES, t->panel[i]);
        p.offsets[i] = nbf_panel_start(w, NBF_OFFSETS, t->panel[i]);
    }
    return p;
}

/* A single row's sums stay in registers. */
NBF_INLINE void load_row_sums(floats *sums, const nbf_tile *t) {
    NBF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) sums[v] = load_floats(&t->sums[0][v * LANES]);
}

NBF_INLINE void store_row_sums(const nbf_tile *t, const floats *sums) {
    NBF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) store_floats(&t->sums[0][v * LANES], sums[v]);
}

NBF_INLINE void load_plane(floats *out, const uint8_t *const *plane, int64_t block,
                           const nbf_type type) {
    NBF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) {
        const uint8_t *entries =
            plane[v / PANEL_VECTORS] + block * (NBF_PANEL * nbf_bits(type) / 8);
        if (v % PANEL_VECTORS == 0) nbf_prefetch(entries, PARAMETERS_AHEAD);
        out[v] = widen_in_panel(entries, v % PANEL_VECTORS * LANES, type);
    }
}

/* One branch on the type serves the whole tile, so the loops need no variant for each type. */
NBF_INLINE void load_floats_plane(floats *out, const uint8_t *const *plane, int64_t block,
                                  nbf_type type) {
    if (type == NBF_F16)
        load_plane(out, plane, block, NBF_F16);
    else if (type == NBF_F32)
        load_plane(out, plane, block, NBF_F32);
    else
        load_plane(out, plane, block, NBF_BF16);
}

NBF_INLINE void load_scales(floats *out, const panels *p, int64_t block) {
    load_floats_plane(out, p->scales, block, p->scale_type);
}

/* Zeros if there are no offsets. */
NBF_INLINE void load_offsets(floats *out, const panels *p, int64_t block) {
    switch (p->offset_type) {
    case NBF_F32: load_plane(out, p->offsets, block, NBF_F32); break;
    case NBF_F16: load_plane(out, p->offsets, block, NBF_F16); break;
    case NBF_BF16: load_plane(out, p->offsets, block, NBF_BF16); break;
    case NBF_I8: load_plane(out, p->offsets, block, NBF_I8); break;
    case NBF_U8: load_plane(out, p->offsets, block, NBF_U8); break;
    case NBF_I4: load_plane(out, p->offsets, block, NBF_I4); break;
    case NBF_U4: load_plane(out, p->offsets, block, NBF_U4); break;
    default: memset(out, 0, TILE_VECTORS * sizeof *out); break;
    }
}

/* Vector v's part of a line of codes. The panel's first vector prefetches for all of them.
 *
 * A loop that does next to nothing with a line runs far ahead by itself, and the CPU's own
 * prefetcher then does better if it is left some of the work. That is `sparse`. */
NBF_INLINE ints load_line(const uint8_t *const *codes, unsigned v, int64_t line,
                          const bool sparse) {
    const uint8_t *start = codes[v / PANEL_VECTORS] + line * NBF_LINE;
    if (v % PANEL_VECTORS == 0) {
        if (!sparse || line % 2 == 0) nbf_prefetch(start, CODES_AHEAD);
        if (!sparse && CODES_NEAR != 0) nbf_prefetch_again(start, CODES_NEAR);
    }
    return load_ints(start + v % PANEL_VECTORS * sizeof(ints));
}

/* Field q of every byte's stream down `lines`, as weights.h draws it. */
NBF_INLINE bytes field_of(const ints *lines, const int bits, const int q) {
    const int line = q * bits / 8, shift = q * bits % 8, here = 8 - shift;
    const uint8_t mask = (uint8_t)((1 << bits) - 1);
    if (bits < here) return (bytes)((words)lines[line] >> shift) & mask;
    const bytes low = (bytes)lines[line] >> shift;
    if (bits == here) return low;
    return join_field(low, (bytes)lines[line + 1], here, mask);
}

/* Vector v's first `quads` fields from line `first` on. */
NBF_INLINE void load_fields(ints *quad, const uint8_t *const *codes, unsigned v, int64_t first,
                            const int bits, const int quads, const bool sparse) {
    ints lines[8];
    NBF_UNROLL
    for (int i = 0; i < quads * bits / 8; i++) lines[i] = load_line(codes, v, first + i, sparse);
    NBF_UNROLL
    for (int q = 0; q < quads; q++) quad[q] = (ints)field_of(lines, bits, q);
}

#endif
