#include "layout/transpose.h"

#include "layout/fields.h"
#include "layout/shuffles.h"

/* A tile is gathered into a buffer and leaves through another, a strip of squares at a time. That
 * lets rows start in the middle of a byte and end anywhere, and it reads and writes whole pairs of
 * cache lines once, whatever the strides. */
enum { TILE_BYTES = 128, TILE_ROWS = 2 * TILE_BYTES, STRIP_ROWS = 32, ROWS_AHEAD = 16 };

NBF_INLINE void prefetch_row(const void *stream, int64_t index, int64_t count, const int bits) {
    const uint8_t *start = (const uint8_t *)stream + index * bits / 8;
    __builtin_prefetch(start);
    __builtin_prefetch(start + count * bits / 16);
    __builtin_prefetch(start + (count - 1) * bits / 8);
}

NBF_INLINE void copy_row(void *to, int64_t to_index, const void *from, int64_t from_index,
                         int64_t count, const int bits) {
    if (count * bits == TILE_BYTES * 8 && (to_index | from_index) * bits % 8 == 0)
        memcpy((uint8_t *)to + to_index * bits / 8, (const uint8_t *)from + from_index * bits / 8,
               TILE_BYTES);
    else
        nbf_copy_elements(to, to_index, from, from_index, count, bits);
}

NBF_INLINE void transpose_tile(void *to, nbf_window out, const void *from, nbf_window in,
                               int64_t rows, int64_t columns, const int bits) {
    const int64_t side = 128 / bits;
    _Alignas(64) uint8_t tile[TILE_ROWS][TILE_BYTES], strip[STRIP_ROWS][TILE_BYTES];
    if (rows % side || columns % side)
        memset(tile, 0, (size_t)nbf_round_up(rows, side) * TILE_BYTES);
    for (int64_t r = 0; r < rows; r++) {
        if (r + ROWS_AHEAD < rows)
            prefetch_row(from, in.first + (r + ROWS_AHEAD) * in.stride, columns, bits);
        copy_row(tile[r], 0, from, in.first + r * in.stride, columns, bits);
    }
    for (int64_t first = 0; first < columns; first += side) {
        const int64_t end = nbf_min(columns, first + side);
        for (int64_t r = 0, c = first; r < rows; r += side) {
            for (const int64_t stop = nbf_min(end, c + 4); c < stop; c++)
                prefetch_row(to, out.first + c * out.stride, rows, bits);
            transpose_square(strip[0] + r * bits / 8, TILE_BYTES, tile[r] + first * bits / 8,
                             TILE_BYTES, bits);
        }
        for (int64_t c = first; c < end; c++)
            copy_row(to, out.first + c * out.stride, strip[c - first], 0, rows, bits);
    }
}

NBF_INLINE void transpose_tiles(void *to, nbf_window out, const void *from, nbf_window in,
                                int64_t rows, int64_t columns, const int bits) {
    const int64_t side = TILE_BYTES * 8 / bits;
    for (int64_t r = 0; r < rows; r += side)
        for (int64_t c = 0; c < columns; c += side)
            transpose_tile(to, (nbf_window){out.first + c * out.stride + r, out.stride}, from,
                           (nbf_window){in.first + r * in.stride + c, in.stride},
                           nbf_min(side, rows - r), nbf_min(side, columns - c), bits);
}

NBF_INLINE void transpose_window(void *to, nbf_window out, const void *from, nbf_window in,
                                 int64_t rows, int64_t columns, const int bits) {
    if (rows >= 4 && columns >= 4 && rows * columns >= 128) {
        transpose_tiles(to, out, from, in, rows, columns, bits);
        return;
    }
    for (int64_t c = 0; c < columns; c++)
        for (int64_t r = 0; r < rows; r++)
            nbf_set_bits(to, out.first + c * out.stride + r, bits,
                         nbf_get_bits(from, in.first + r * in.stride + c, bits));
}

/* Other widths travel as bytes. */
static void transpose_fields(void *to, nbf_window out, const void *from, nbf_window in,
                             int64_t rows, int64_t columns, int bits) {
    enum { SIDE = TILE_BYTES };
    uint8_t before[SIDE][SIDE], after[SIDE][SIDE];
    for (int64_t r = 0; r < rows; r += SIDE) {
        for (int64_t c = 0; c < columns; c += SIDE) {
            const int64_t height = nbf_min(SIDE, rows - r), width = nbf_min(SIDE, columns - c);
            for (int64_t i = 0; i < height; i++)
                nbf_unpack_fields(before[i], from, in.first + (r + i) * in.stride + c, width, bits);
            nbf_transpose_window(after, (nbf_window){0, SIDE}, before, (nbf_window){0, SIDE},
                                 height, width, 8);
            for (int64_t i = 0; i < width; i++)
                nbf_pack_fields(to, out.first + (c + i) * out.stride + r, after[i], height, bits);
        }
    }
}

void nbf_transpose_window(void *to, nbf_window out, const void *from, nbf_window in, int64_t rows,
                          int64_t columns, int bits) {
    switch (bits) {
    case 4: transpose_window(to, out, from, in, rows, columns, 4); break;
    case 8: transpose_window(to, out, from, in, rows, columns, 8); break;
    case 16: transpose_window(to, out, from, in, rows, columns, 16); break;
    case 32: transpose_window(to, out, from, in, rows, columns, 32); break;
    default: transpose_fields(to, out, from, in, rows, columns, bits); break;
    }
}

nbf_move nbf_simplify_move(const nbf_move *move) {
    const nbf_dims *from = &move->from;
    /* A run is a series of output axes that are also consecutive in the input. */
    int run_at[NBF_MAX_RANK], runs = 0, expected = -1;
    int64_t lengths[NBF_MAX_RANK];
    for (int axis = 0; axis < NBF_MAX_RANK; axis++) run_at[axis] = -1;
    for (int i = 0; i < from->rank; i++) {
        const int axis = move->perm[i];
        if (from->shape[axis] == 1) continue;
        if (axis != expected) {
            run_at[axis] = runs;
            lengths[runs++] = 1;
        }
        lengths[runs - 1] *= from->shape[axis];
        for (expected = axis + 1; expected < from->rank && from->shape[expected] == 1;) expected++;
    }
    nbf_move simple = {0};
    for (int axis = 0; axis < from->rank; axis++) {
        if (run_at[axis] < 0) continue;
        simple.perm[run_at[axis]] = simple.from.rank;
        simple.from.shape[simple.from.rank++] = lengths[run_at[axis]];
    }
    return simple;
}

void nbf_transpose(void *to, const void *from, const nbf_move *move, int bits) {
    const nbf_move m = nbf_simplify_move(move);
    const int64_t *shape = m.from.shape;
    if (m.from.rank < 2) {
        nbf_copy_elements(to, 0, from, 0, nbf_dims_count(&m.from), bits);
        return;
    }
    /* Strides by input axis. `last` is contiguous in the input and `fastest` in the output. */
    const int last = m.from.rank - 1, fastest = m.perm[last];
    int64_t in_stride[NBF_MAX_RANK] = {0}, out_stride[NBF_MAX_RANK] = {0}, in_step = 1,
            out_step = 1;
    for (int i = last; i >= 0; i--) {
        in_stride[i] = in_step;
        in_step *= shape[i];
        out_stride[m.perm[i]] = out_step;
        out_step *= shape[m.perm[i]];
    }
    const int64_t slices = in_step / shape[last] / (fastest == last ? 1 : shape[fastest]);
    for (int64_t slice = 0; slice < slices; slice++) {
        nbf_window in = {0, in_stride[fastest]}, out = {0, out_stride[last]};
        int64_t rest = slice;
        for (int axis = last - 1; axis >= 0; axis--) {
            if (axis == fastest) continue;
            in.first += rest % shape[axis] * in_stride[axis];
            out.first += rest % shape[axis] * out_stride[axis];
            rest /= shape[axis];
        }
        if (fastest == last)
            nbf_copy_elements(to, out.first, from, in.first, shape[last], bits);
        else
            nbf_transpose_window(to, out, from, in, shape[fastest], shape[last], bits);
    }
}

void nbf_transpose_entries(void *to, const void *from, const nbf_move *move, int bits,
                           int64_t length) {
    if (length == 1) {
        nbf_transpose(to, from, move, bits);
        return;
    }
    const nbf_dims *dims = &move->from;
    for (int64_t entry = 0, count = nbf_dims_count(dims); entry < count; entry++) {
        int64_t source = 0, rest = entry;
        for (int i = dims->rank - 1; i >= 0; i--) {
            const int axis = move->perm[i];
            source += rest % dims->shape[axis] *
                      nbf_product(dims->shape + axis + 1, dims->rank - axis - 1);
            rest /= dims->shape[axis];
        }
        nbf_copy_elements(to, entry * length, from, source * length, length, bits);
    }
}
