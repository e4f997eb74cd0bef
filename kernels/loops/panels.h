/* Walking the panels of a tile. Vector v of a tile holds its columns from v * LANES on. */
#ifndef NBF_LOOPS_PANELS_H
#define NBF_LOOPS_PANELS_H

#include "kernels/loops/vectors.h"

/* Bytes ahead in each stream. On Zen 5, half of this costs four rows of int4 a fifth of their
 * speed. */
enum { CODES_AHEAD = 3584, PARAMETERS_AHEAD = 512 };

typedef struct panels {
    const uint8_t *codes[NBF_TILE_PANELS], *scales[NBF_TILE_PANELS], *offsets[NBF_TILE_PANELS];
    nbf_type scale_type, offset_type;
} panels;

NBF_INLINE panels panels_of(const nbf_tile *t) {
    const nbf_weights *w = t->weights;
    panels p = {.scale_type = w->tensor.scale.type, .offset_type = w->tensor.offset.type};
    NBF_UNROLL
    for (int i = 0; i < NBF_TILE_PANELS; i++) {
        p.codes[i] = nbf_panel_start(w, NBF_CODES, t->panel[i]);
        p.scales[i] = nbf_panel_start(w, NBF_SCALES, t->panel[i]);
        p.offsets[i] = nbf_panel_start(w, NBF_OFFSETS, t->panel[i]);
    }
    return p;
}

NBF_INLINE void load_plane(floats *out, const uint8_t *const *plane, int64_t block,
                           const nbf_type type) {
    NBF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) {
        const uint8_t *entries =
            plane[v / PANEL_VECTORS] + block * (NBF_PANEL * nbf_bits(type) / 8);
        if (v % PANEL_VECTORS == 0) prefetch(entries, PARAMETERS_AHEAD);
        out[v] = widen(entries, v % PANEL_VECTORS * LANES, type);
    }
}

/* One branch on the type serves the whole tile, so the loops need no version for each type. */
NBF_INLINE void load_scales(floats *out, const panels *p, int64_t block) {
    if (p->scale_type == NBF_F16)
        load_plane(out, p->scales, block, NBF_F16);
    else if (p->scale_type == NBF_F32)
        load_plane(out, p->scales, block, NBF_F32);
    else
        load_plane(out, p->scales, block, NBF_BF16);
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

/* Vector v's part of a line of codes. The panel's first vector prefetches for all of them. */
NBF_INLINE ints load_line(const panels *p, unsigned v, int64_t line) {
    const uint8_t *start = p->codes[v / PANEL_VECTORS] + line * NBF_LINE;
    if (v % PANEL_VECTORS == 0) prefetch(start, CODES_AHEAD);
    return load_ints(start + v % PANEL_VECTORS * sizeof(ints));
}

#endif
