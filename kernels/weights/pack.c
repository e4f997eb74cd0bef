/* Writes the packed format that weights.h draws. */
#include "kernels/weights/weights.h"

#include "base/memory.h"
#include "layout/shuffles.h"
#include "layout/transpose.h"

/* The run of K along which a grid is constant; 0 for a whole row. */
static int64_t run_length(const nbf_grid *grid, const nbf_weights *source) {
    const int64_t block = grid->block[source->k_axis];
    return block == source->k ? 0 : block;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Unsigned codes with their midpoint as the only offset are signed codes with none. */
static bool offset_is_midpoint(const nbf_tensor *t) {
    if (t->offset_kind != NBF_OFFSET_SUBTRACTED || nbf_grid_count(&t->offset, t) != 1) return false;
    return nbf_float_bits(nbf_get(t->offset.type, t->offset.data, 0)) ==
           nbf_float_bits((float)nbf_midpoint(t->type));
}

static nbf_status choose_layout(const nbf_weights *source, nbf_weights *w, nbf_error *error) {
    *w = *source;
    nbf_tensor *t = &w->tensor;
    const int64_t run = common_divisor(run_length(&t->scale, w), run_length(&t->offset, w));
    if (run % NBF_MIN_BLOCK) return NBF_OK;

    if (offset_is_midpoint(t)) {
        t->type = nbf_bits(t->type) == 4 ? NBF_I4 : NBF_I8;
        t->offset = (nbf_grid){0};
        t->offset_kind = NBF_OFFSET_NONE;
    }
    nbf_grid *grids[] = {&t->scale, &t->offset};
    for (size_t i = 0; i < NBF_COUNT(grids); i++) {
        grids[i]->block[0] = grids[i]->type ? 1 : 0;
        grids[i]->block[1] = !grids[i]->type ? 0 : run ? run : w->k;
    }
    t->shape[0] = w->n;
    t->shape[1] = w->k;
    t->order_axis = nbf_k_order(source) ? 1 : 0;
    w->k_axis = 1;
    w->interleaved = true;
    return nbf_weights_measure(w, error);
}

/* From eight nibbles in order to the pairs (0, 4), (1, 5), (2, 6), (3, 7). */
NBF_INLINE u32x4 pair_nibbles(u32x4 words) {
    const u32x4 bytes = (words ^ words >> 8) & 0x0000ff00;
    words ^= bytes | bytes << 8;
    const u32x4 nibbles = (words ^ words >> 4) & 0x00f000f0;
    return words ^ (nibbles | nibbles << 4);
}

/* Interleaves `bytes` (a multiple of 16) of each of 16 rows, after an XOR with `flip`. */
NBF_INLINE void interleave_rows(uint8_t *out, const uint8_t *rows, int64_t stride, int64_t bytes,
                                uint8_t flip, const int bits) {
    const int unit = bits == 16 ? 16 : 32, side = 128 / unit;
    for (int64_t at = 0; at < bytes; at += 16, out += 16 * NBF_PANEL) {
        NBF_UNROLL
        for (int row = 0; row < NBF_PANEL; row += side) {
            u8x16 v[8];
            NBF_UNROLL
            for (int i = 0; i < side; i++) {
                v[i] = load(rows + (row + i) * stride + at) ^ flip;
                if (bits == 4) v[i] = (u8x16)pair_nibbles((u32x4)v[i]);
            }
            store_transposed(out + row * unit / 8, NBF_PANEL * unit / 8, v, unit);
        }
    }
}

static void interleave(uint8_t *out, const uint8_t *rows, int64_t stride, int64_t bytes,
                       uint8_t flip, int bits) {
    if (bits == 4)
        interleave_rows(out, rows, stride, bytes, flip, 4);
    else if (bits == 16)
        interleave_rows(out, rows, stride, bytes, 0, 16);
    else
        interleave_rows(out, rows, stride, bytes, flip, 32);
}

static uint8_t flip_of(nbf_type type) { return type == NBF_I4 ? 0x88 : type == NBF_U8 ? 0x80 : 0; }

/* A panel's line from four vectors that each hold one byte for each of its features. */
NBF_INLINE void store_line(uint8_t *line, const u8x16 *bytes) {
    u8x16 low[2], high[2], words[4];
    zip(low, bytes[0], bytes[1], 8);
    zip(high, bytes[2], bytes[3], 8);
    zip(words, low[0], high[0], 16);
    zip(words + 2, low[1], high[1], 16);
    memcpy(line, words, NBF_LINE);
}

/* 16 bytes from each of the rows of a [K, N] tensor that make a line: one panel of 8-bit codes,
 * or two of 4-bit codes. */
NBF_INLINE void interleave_columns(uint8_t *line, int64_t panel_bytes, const uint8_t *rows,
                                   int64_t stride, uint8_t flip, const int bits) {
    u8x16 bytes[2][4];
    NBF_UNROLL
    for (int j = 0; j < 4; j++) {
        bytes[0][j] = load(rows + j * stride) ^ flip;
        if (bits == 8) continue;
        const u16x8 low = (u16x8)bytes[0][j], high = (u16x8)(load(rows + (j + 4) * stride) ^ flip);
        u8x16 both[2];
        zip(both, (u8x16)((low & 0x0f0f) | (high << 4 & 0xf0f0)),
            (u8x16)((low >> 4 & 0x0f0f) | (high & 0xf0f0)), 8);
        bytes[0][j] = both[0];
        bytes[1][j] = both[1];
    }
    store_line(line, bytes[0]);
    if (bits == 4) store_line(line + panel_bytes, bytes[1]);
}

/* Packs the first `features` (whole cache lines of each row) by `length` (whole runs) of mirrored
 * codes. A run of rows is read side by side and gives each panel a few lines in a row. */
enum { MIRRORED_RUN = 64 };

NBF_INLINE void pack_mirrored(const nbf_weights *w, const nbf_tensor *t, uint8_t *codes,
                              int64_t features, int64_t length, const int bits) {
    const int64_t stride = w->n * bits / 8, panel_bytes = w->panel_bytes[NBF_CODES];
    const int64_t bytes = features * bits / 8, per_line = 32 / bits;
    const uint8_t *data = t->data, flip = flip_of(t->type);
    for (int64_t run = 0; run < length; run += MIRRORED_RUN) {
        for (int64_t at = 0; at < bytes; at += NBF_LINE) {
            for (int64_t k = run; k < run + MIRRORED_RUN; k += per_line) {
                for (int64_t row = k; row < k + per_line && at + 2 * NBF_LINE < bytes; row++)
                    __builtin_prefetch(data + row * stride + at + 2 * NBF_LINE);
                for (int64_t i = at; i < at + NBF_LINE; i += 16)
                    interleave_columns(codes + i / (2 * bits) * panel_bytes +
                                           k / per_line * NBF_LINE,
                                       panel_bytes, data + k * stride + i, stride, flip, bits);
            }
        }
    }
}

/* Whatever cannot be interleaved in place (edges, mirrored dense weights and rows that start in the
 * middle of a byte) is first gathered into a padded [N, K] patch. */
enum { PATCH_ROWS = 128, PATCH_BYTES = 128 };

static void pack_patch(const nbf_weights *source, const nbf_weights *w, uint8_t *codes, int64_t n,
                       int64_t rows, int64_t k) {
    const nbf_tensor *t = &source->tensor;
    const int bits = nbf_bits(t->type);
    assert(bits > 0);
    const int64_t stride = PATCH_BYTES * 8 / bits, length = nbf_min(stride, w->k - k);
    _Alignas(64) uint8_t patch[PATCH_ROWS][PATCH_BYTES];
    if (length < stride || rows % NBF_PANEL)
        memset(patch, flip_of(t->type), (size_t)nbf_round_up(rows, NBF_PANEL) * PATCH_BYTES);
    if (source->k_axis == 0)
        nbf_transpose_window(patch, (nbf_window){0, stride}, t->data,
                             (nbf_window){k * w->n + n, w->n}, length, rows, bits);
    for (int64_t row = 0; source->k_axis == 1 && row < rows; row++)
        nbf_copy_elements(patch[row], 0, t->data, (n + row) * w->k + k, length, bits);
    for (int64_t row = 0; row < rows; row += NBF_PANEL)
        interleave(codes + (n + row) / NBF_PANEL * w->panel_bytes[NBF_CODES] +
                       k * NBF_PANEL * bits / 8,
                   patch[row], PATCH_BYTES, nbf_round_up(length, NBF_CHUNK) * bits / 8,
                   flip_of(t->type), bits);
}

static void pack_codes(const nbf_weights *source, const nbf_weights *w, uint8_t *codes) {
    const nbf_tensor *t = &source->tensor;
    const int bits = nbf_bits(t->type);
    assert(bits > 0);
    const int64_t step = PATCH_BYTES * 8 / bits, stride = w->k * bits / 8;
    if (source->k_axis == 0) {
        const bool in_place = bits <= 8 && w->n * bits % 8 == 0;
        const int64_t features = in_place ? w->n / PATCH_ROWS * PATCH_ROWS : 0,
                      length = w->k / step * step;
        if (bits == 4) pack_mirrored(w, t, codes, features, length, 4);
        if (bits == 8) pack_mirrored(w, t, codes, features, length, 8);
        for (int64_t k = 0; k < w->k; k += step)
            for (int64_t n = k < length ? features : 0; n < w->n; n += PATCH_ROWS)
                pack_patch(source, w, codes, n, nbf_min(PATCH_ROWS, w->n - n), k);
        return;
    }
    for (int64_t n = 0; n < w->n; n += NBF_PANEL) {
        const int64_t rows = nbf_min(NBF_PANEL, w->n - n);
        int64_t k = rows == NBF_PANEL && w->k * bits % 8 == 0 ? w->k / NBF_CHUNK * NBF_CHUNK : 0;
        interleave(codes + n / NBF_PANEL * w->panel_bytes[NBF_CODES],
                   (const uint8_t *)t->data + n * stride, stride, k * bits / 8, flip_of(t->type),
                   bits);
        for (; k < w->k; k += step) pack_patch(source, w, codes, n, rows, k);
    }
}

/* Gives every feature and block its own entry, repeating the source's where those are coarser. */
NBF_INLINE void spread_grid(const nbf_weights *source, const nbf_grid *grid, const nbf_weights *w,
                            uint8_t *plane, const int bits) {
    const int k_axis = source->k_axis;
    const int64_t block = w->tensor.scale.block[1], blocks = nbf_ceil_div(w->k, block);
    const int64_t row = nbf_grid_length(grid, &source->tensor, 1);
    const int64_t n_stride = k_axis ? row : 1, k_stride = k_axis ? 1 : row;
    const int64_t repeats = nbf_ceil_div(grid->block[k_axis], block);
    for (int64_t n = 0; n < w->n; n += NBF_PANEL) {
        const int64_t features = nbf_min(NBF_PANEL, w->n - n);
        int64_t starts[NBF_PANEL];
        for (int64_t i = 0; i < features; i++)
            starts[i] = (n + i) / grid->block[1 - k_axis] * n_stride;
        for (int64_t b = 0, at = 0, left = repeats; b < blocks;
             b++, plane += NBF_PANEL * bits / 8) {
            memset(plane, 0, (size_t)(NBF_PANEL * bits / 8));
            for (int64_t i = 0; i < features; i++)
                nbf_set_bits(plane, i, bits, nbf_get_bits(grid->data, starts[i] + at, bits));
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

static void pack_grid(const nbf_weights *source, const nbf_grid *grid, const nbf_weights *w,
                      uint8_t *plane) {
    const int k_axis = source->k_axis, bits = nbf_bits(grid->type);
    if (grid->block[1 - k_axis] == 1 && grid->block[k_axis] == w->tensor.scale.block[1] &&
        w->n % NBF_PANEL == 0) {
        move_grid(source, grid, plane, bits);
        return;
    }
    switch (bits) {
    case 4: spread_grid(source, grid, w, plane, 4); break;
    case 8: spread_grid(source, grid, w, plane, 8); break;
    case 16: spread_grid(source, grid, w, plane, 16); break;
    default: spread_grid(source, grid, w, plane, 32); break;
    }
}

static void write_packed(const nbf_weights *source, const nbf_weights *w, uint8_t *packed) {
    const nbf_tensor *t = &source->tensor;
    uint8_t *planes[NBF_PARTS];
    for (int i = 0; i < NBF_PARTS; i++) {
        planes[i] = packed + w->plane_start[i];
        if (w->plane_start[i + 1] > w->plane_start[i])
            memset(packed + w->plane_start[i + 1] - NBF_ALIGNMENT, 0, NBF_ALIGNMENT);
    }
    nbf_write_header(w, packed);
    if (t->order) memcpy(planes[NBF_ORDER], t->order, 4 * (size_t)t->shape[t->order_axis]);
    if (w->interleaved)
        pack_codes(source, w, planes[NBF_CODES]);
    else
        nbf_copy_elements(planes[NBF_CODES], 0, t->data, 0, w->n * w->k, nbf_bits(t->type));
    for (int i = NBF_SCALES; i <= NBF_OFFSETS; i++) {
        const nbf_grid *grid = i == NBF_SCALES ? &t->scale : &t->offset;
        if (w->plane_start[i + 1] == w->plane_start[i]) continue;
        if (w->interleaved)
            pack_grid(source, grid, w, planes[i]);
        else
            nbf_copy_elements(planes[i], 0, grid->data, 0, nbf_grid_count(grid, t),
                              nbf_bits(grid->type));
    }
}

static nbf_status plan(const nbf_tensor *tensor, const nbf_weights_options *options,
                       nbf_weights *source, nbf_weights *w, nbf_error *error) {
    NBF_TRY(nbf_weights_accept(tensor, options, source, error));
    return choose_layout(source, w, error);
}

nbf_status nbf_weights_packed_size(const nbf_tensor *tensor, const nbf_weights_options *options,
                                   size_t *bytes, nbf_error *error) {
    nbf_weights source, w;
    NBF_TRY(nbf_require(bytes, "bytes", error));
    NBF_TRY(plan(tensor, options, &source, &w, error));
    *bytes = (size_t)w.plane_start[NBF_PARTS];
    return NBF_OK;
}

nbf_status nbf_weights_pack_into(const nbf_tensor *tensor, const nbf_weights_options *options,
                                 void *packed, size_t bytes, nbf_error *error) {
    nbf_weights source, w;
    NBF_TRY(nbf_require(packed, "packed", error));
    NBF_TRY(plan(tensor, options, &source, &w, error));
    if (bytes < (size_t)w.plane_start[NBF_PARTS])
        return NBF_FAIL(error, NBF_INVALID, "the buffer has %zu bytes, but packing needs %" PRId64,
                        bytes, w.plane_start[NBF_PARTS]);
    write_packed(&source, &w, packed);
    return NBF_OK;
}

nbf_status nbf_weights_pack(const nbf_tensor *tensor, const nbf_weights_options *options,
                            nbf_weights **out, nbf_error *error) {
    nbf_weights source, w;
    NBF_TRY(nbf_require(out, "out", error));
    *out = NULL;
    NBF_TRY(plan(tensor, options, &source, &w, error));
    const size_t bytes = (size_t)w.plane_start[NBF_PARTS];
    uint8_t *packed = nbf_allocate(bytes);
    if (!packed) return nbf_no_memory(bytes, error);
    write_packed(&source, &w, packed);
    const nbf_status status = nbf_weights_open(packed, bytes, out, error);
    if (status == NBF_OK)
        (*out)->owned = packed;
    else
        free(packed);
    return status;
}
