/* Interleaves scales and offsets, of either level. */
#include "kernels/weights/interleave.h"

#include "layout/shuffles.h"
#include "layout/transpose.h"

/* `bits` is that of both types, or 0 if they differ. */
NBF_INLINE void copy_entry(uint8_t *to, nbf_type type, int64_t index, const nbf_grid *from,
                           int64_t from_index, const int bits) {
    if (bits)
        nbf_set_bits(to, index, bits, nbf_get_bits(from->data, from_index, bits));
    else
        nbf_narrow(to, type, index, &(float){nbf_get(from->type, from->data, from_index)}, 1);
}

/* Gives every feature and block its own entry, repeating the source's where those are coarser. */
NBF_INLINE void spread_grid(const nbf_weights *source, const nbf_weights *w, nbf_part part,
                            uint8_t *plane, const int bits) {
    const nbf_grid *grid = nbf_grid_of(&source->tensor, part),
                   *packed = nbf_grid_of(&w->tensor, part);
    const size_t bytes =
        bits ? (size_t)(NBF_PANEL * bits / 8) : nbf_stream_bytes(packed->type, NBF_PANEL);
    const int k_axis = source->k_axis;
    const int64_t block = packed->block[1], blocks = nbf_ceil_div(w->k, block);
    const int64_t row = nbf_grid_length(grid, &source->tensor, 1);
    const int64_t n_stride = k_axis ? row : 1, k_stride = k_axis ? 1 : row;
    const int64_t repeats = nbf_ceil_div(grid->block[k_axis], block);
    const int64_t together = nbf_blocks_together(w, part);
    const int64_t gap = w->merged_bytes ? w->merged_bytes - together * (int64_t)bytes : 0;
    for (int64_t n = 0, place = 0; n < w->n; n += NBF_PANEL) {
        const int64_t features = nbf_min(NBF_PANEL, w->n - n);
        int64_t starts[NBF_PANEL];
        for (int64_t i = 0; i < features; i++)
            starts[i] = (n + i) / grid->block[1 - k_axis] * n_stride;
        for (int64_t b = 0, at = 0, left = repeats, run = together; b < blocks; b++) {
            memset(plane + place, 0, bytes);
            for (int64_t i = 0; i < features; i++)
                copy_entry(plane + place, packed->type, i, grid, starts[i] + at, bits);
            place += (int64_t)bytes + (--run ? 0 : gap);
            if (!run) run = together;
            if (--left) continue;
            left = repeats;
            at += k_stride;
        }
    }
}

/* 16 bytes of each of 16 rows. Two rows of nibbles make a row of bytes for the even entries and one
 * for the odd entries. */
NBF_INLINE void interleave_vectors(uint8_t *out, const uint8_t *rows, int64_t stride,
                                   const int bits) {
    const int side = 128 / bits;
    if (bits > 4) {
        NBF_UNROLL
        for (int row = 0; row < NBF_PANEL; row += side)
            transpose_square(out + row * bits / 8, NBF_PANEL * bits / 8, rows + row * stride,
                             stride, bits);
        return;
    }
    u8x16 v[16];
    NBF_UNROLL
    for (int i = 0; i < 8; i++) {
        const u16x8 a = (u16x8)load(rows + 2 * i * stride),
                    b = (u16x8)load(rows + (2 * i + 1) * stride);
        v[i] = join_nibbles(a, b, false);
        v[i + 8] = join_nibbles(a, b, true);
    }
    store_transposed(out, sizeof *v, v, 8);
}

void nbf_interleave_entries(void *plane, int64_t place, const void *entries, int64_t first,
                            int64_t count, int bits) {
    const int64_t stride = count * bits / 8;
    const int64_t whole = (count | first) * bits % 8 ? 0 : stride / 16 * 16,
                  done = whole * 8 / bits;
    const uint8_t *rows = (const uint8_t *)entries + first * bits / 8;
    for (int64_t at = 0; at < whole; at += 16) {
        uint8_t *out = (uint8_t *)plane + place * bits / 8 + at * NBF_PANEL;
        switch (bits) {
        case 4: interleave_vectors(out, rows + at, stride, 4); break;
        case 8: interleave_vectors(out, rows + at, stride, 8); break;
        case 16: interleave_vectors(out, rows + at, stride, 16); break;
        default: interleave_vectors(out, rows + at, stride, 32); break;
        }
    }
    if (done < count)
        nbf_transpose_window(plane, (nbf_window){place + done * NBF_PANEL, NBF_PANEL}, entries,
                             (nbf_window){first + done, count}, NBF_PANEL, count - done, bits);
}

/* The common case: the entries only change places. */
static void move_grid(const nbf_weights *source, const nbf_grid *grid, uint8_t *plane, int bits) {
    const int64_t blocks = nbf_grid_length(grid, &source->tensor, source->k_axis);
    const int64_t panels = source->n / NBF_PANEL, bytes = NBF_PANEL * bits / 8;
    if (source->k_axis == 1) {
        for (int64_t at = 0; at < source->n * blocks; at += NBF_PANEL * blocks)
            nbf_interleave_entries(plane, at, grid->data, at, blocks, bits);
        return;
    }
    /* A few blocks at a time, so that few rows of the source are open at once. */
    for (int64_t first = 0; first < blocks; first += 8)
        for (int64_t panel = 0; panel < panels; panel++)
            for (int64_t b = first; b < nbf_min(blocks, first + 8); b++)
                memcpy(plane + (panel * blocks + b) * bytes,
                       (const uint8_t *)grid->data + (b * panels + panel) * bytes, (size_t)bytes);
}

void nbf_pack_grid(const nbf_weights *source, const nbf_weights *w, nbf_part part,
                   uint8_t *first_panel) {
    const nbf_grid *grid = nbf_grid_of(&source->tensor, part),
                   *packed = nbf_grid_of(&w->tensor, part);
    const int k_axis = source->k_axis, bits = grid->type == packed->type ? nbf_bits(grid->type) : 0;
    if (bits && grid->block[1 - k_axis] == 1 && grid->block[k_axis] == packed->block[1] &&
        w->n % NBF_PANEL == 0 && !w->merged_bytes) {
        move_grid(source, grid, first_panel, bits);
        return;
    }
    switch (bits) {
    case 4: spread_grid(source, w, part, first_panel, 4); break;
    case 8: spread_grid(source, w, part, first_panel, 8); break;
    case 16: spread_grid(source, w, part, first_panel, 16); break;
    case 32: spread_grid(source, w, part, first_panel, 32); break;
    default: spread_grid(source, w, part, first_panel, 0); break;
    }
}
