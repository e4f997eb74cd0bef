/* Interleaves scales and offsets, of either level. */
#include "kernels/weights/pack.h"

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
NBF_INLINE void spread_grid(const nbf_weights *source, const nbf_grid *grid, const nbf_weights *w,
                            const nbf_grid *packed, uint8_t *plane, const int bits) {
    const size_t bytes =
        bits ? (size_t)(NBF_PANEL * bits / 8) : nbf_stream_bytes(packed->type, NBF_PANEL);
    const int k_axis = source->k_axis;
    const int64_t block = packed->block[1], blocks = nbf_ceil_div(w->k, block);
    const int64_t row = nbf_grid_length(grid, &source->tensor, 1);
    const int64_t n_stride = k_axis ? row : 1, k_stride = k_axis ? 1 : row;
    const int64_t repeats = nbf_ceil_div(grid->block[k_axis], block);
    for (int64_t n = 0; n < w->n; n += NBF_PANEL) {
        const int64_t features = nbf_min(NBF_PANEL, w->n - n);
        int64_t starts[NBF_PANEL];
        for (int64_t i = 0; i < features; i++)
            starts[i] = (n + i) / grid->block[1 - k_axis] * n_stride;
        for (int64_t b = 0, at = 0, left = repeats; b < blocks; b++, plane += bytes) {
            memset(plane, 0, bytes);
            for (int64_t i = 0; i < features; i++)
                copy_entry(plane, packed->type, i, grid, starts[i] + at, bits);
            if (--left) continue;
            left = repeats;
            at += k_stride;
        }
    }
}

/* The common case: the entries only change places. */
static void move_grid(const nbf_weights *source, const nbf_grid *grid, uint8_t *plane, int bits) {
    const int64_t blocks = nbf_grid_length(grid, &source->tensor, source->k_axis);
    const int64_t panels = source->n / NBF_PANEL, bytes = NBF_PANEL * bits / 8;
    if (source->k_axis == 1) {
        const nbf_move move = {{3, {panels, NBF_PANEL, blocks}}, {0, 2, 1}};
        nbf_transpose(plane, grid->data, &move, bits);
        return;
    }
    /* A few blocks at a time, so that few rows of the source are open at once. */
    for (int64_t first = 0; first < blocks; first += 8)
        for (int64_t panel = 0; panel < panels; panel++)
            for (int64_t b = first; b < nbf_min(blocks, first + 8); b++)
                memcpy(plane + (panel * blocks + b) * bytes,
                       (const uint8_t *)grid->data + (b * panels + panel) * bytes, (size_t)bytes);
}

void nbf_pack_grid(const nbf_weights *source, const nbf_weights *w, nbf_part part, uint8_t *plane) {
    const nbf_grid *grid = nbf_grid_of(&source->tensor, part),
                   *packed = nbf_grid_of(&w->tensor, part);
    const int k_axis = source->k_axis, bits = grid->type == packed->type ? nbf_bits(grid->type) : 0;
    if (bits && grid->block[1 - k_axis] == 1 && grid->block[k_axis] == packed->block[1] &&
        w->n % NBF_PANEL == 0) {
        move_grid(source, grid, plane, bits);
        return;
    }
    switch (bits) {
    case 4: spread_grid(source, grid, w, packed, plane, 4); break;
    case 8: spread_grid(source, grid, w, packed, plane, 8); break;
    case 16: spread_grid(source, grid, w, packed, plane, 16); break;
    case 32: spread_grid(source, grid, w, packed, plane, 32); break;
    default: spread_grid(source, grid, w, packed, plane, 0); break;
    }
}
