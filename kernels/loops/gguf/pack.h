/* From GGUF's blocks to a panel: as weights are loaded, or a stretch at a time for a product. */
#ifndef NBF_LOOPS_GGUF_PACK_H
#define NBF_LOOPS_GGUF_PACK_H

#include "kernels/loops/gguf/reader.h"
#include "kernels/loops/super.h"

/* Undoes field_of. */
NBF_INLINE void store_lines(uint8_t *to, const ints quad[8], const int bits) {
    words lines[8] = {0};
    NBF_UNROLL
    for (int q = 0; q < 8; q++) {
        const int line = q * bits / 8, shift = q * bits % 8;
        const words field = (words)quad[q];
        lines[line] |= shift + bits > 8 ? (words)((bytes)field << shift) : field << shift;
        if (shift + bits > 8) lines[line + 1] |= (words)((bytes)field >> (8 - shift));
    }
    NBF_UNROLL
    for (int i = 0; i < bits; i++) store_ints(to + i * NBF_LINE, (ints)lines[i]);
}

/* Of the block's entries in one grid. */
NBF_INLINE void store_grid(uint8_t *panel, const reader *r, int64_t block, unsigned vector,
                           const nbf_part part, const block_form f) {
    const int bits = part > NBF_OFFSETS ? 16 : nbf_bits(f.scale_type);
    const int count = part > NBF_OFFSETS ? 1 : f.values / f.block, row = NBF_PANEL * bits / 8;
    panel +=
        block * (is_super(f) ? place_of(NBF_TABLE, nbf_super_types[f.super_type]) : count * row) +
        vector * LANES * (unsigned)bits / 8;
    NBF_UNROLL
    for (int i = 0; i < count; i++) store_entries(panel + i * row, entry_of(r, part, i, f), bits);
}

NBF_INLINE void pack_block(uint8_t *const *planes, reader *r, int64_t b, unsigned v,
                           const block_form f) {
    const int bits = nbf_bits(f.type), chunks = f.values / NBF_CHUNK;
    start_block(r, f);
    store_grid(planes[NBF_SCALES], r, b, v, NBF_SCALES, f);
    if (f.offset_type) store_grid(planes[NBF_OFFSETS], r, b, v, NBF_OFFSETS, f);
    if (is_super(f)) store_grid(planes[NBF_SUPER_SCALES], r, b, v, NBF_SUPER_SCALES, f);
    if (is_super(f) && f.offset_type)
        store_grid(planes[NBF_SUPER_OFFSETS], r, b, v, NBF_SUPER_OFFSETS, f);
    uint8_t *lines = planes[NBF_CODES] + b * chunks * bits * NBF_LINE + v * sizeof(ints);
    const int unrolled = f.lattice ? 0 : chunks;
    ints quad[8];
    NBF_UNROLL
    for (int c = 0; c < unrolled; c++) {
        read_chunk(quad, r, c, f);
        store_lines(lines + c * bits * NBF_LINE, quad, bits);
    }
    for (int64_t c = unrolled; c < chunks; c++) {
        read_lattice_chunk(quad, r, (uint64_t)c, false, f);
        store_lines(lines + c * bits * NBF_LINE, quad, bits);
    }
    end_block(r, f);
}

/* The vectors take turns often enough to fill a line while it is in the first level of cache. */
NBF_INLINE void pack_loop(const void *work, const block_form f) {
    const nbf_gguf_panel p = *(const nbf_gguf_panel *)work;
    const int64_t blocks = p.to->k / f.values, turn = 512 / f.values;
    uint8_t *planes[NBF_TABLE];
    NBF_UNROLL
    for (int part = 0; part < NBF_TABLE; part++)
        planes[part] = (uint8_t *)nbf_panel_start(p.to, (nbf_part)part, p.panel);
    for (int64_t start = 0; start < blocks; start += turn) {
        for (unsigned v = 0; v < PANEL_VECTORS; v++) {
            reader r;
            aim_reader(&r, p.blocks + v * LANES * p.stride, p.stride, p.first / f.values + start,
                       f);
            for (int64_t b = start; b < nbf_min(blocks, start + turn); b++)
                pack_block(planes, &r, b, v, f);
        }
    }
}

WITH_EACH_FORM(pack_whole_panel, pack_loop)

static void pack_gguf_panel(const nbf_gguf_panel *p) {
    if (p->rows < NBF_PANEL || !pack_whole_panel(p, p->to->ggml_type)) nbf_pack_gguf_panel(p);
}

#endif
