/* The f32 kernels for weights as they lie.
 *
 * Both orientations decode as the interleaved kernel does: a vector of words is loaded once and
 * field j of every word comes out together, so lane i holds element i * fields + j. For [N, K], x
 * is prepared in that order. For [K, N], the sums stay in it until the tile ends. */
#ifndef NBF_LOOPS_DIRECT_H
#define NBF_LOOPS_DIRECT_H

#include "kernels/loops/decode.h"

enum { MOST_FIELDS = 8, DIRECT_AHEAD = 4096, MIRRORED_AHEAD = 4096, DIRECT_PIECE = 2048 };

/* A span is the elements that one step decodes: a vector for each field. */
NBF_INLINE int span_bytes(nbf_type type) {
    return nbf_fields_of(type) * LANES * nbf_bits(type) / 8;
}

typedef struct span_view {
    const uint8_t *start;
    words codes;
} span_view;

/* The load is volatile because GCC otherwise repeats it for every field. */
NBF_INLINE span_view open_span(const uint8_t *start, const nbf_type type) {
    return (span_view){start, nbf_is_float(type)
                                  ? (words){0}
                                  : (words)(ints) * (const volatile loose_ints *)start};
}

NBF_INLINE floats weight_in_span(span_view span, const int j, floats scale, floats offset,
                                 const float_variant variant) {
    if (nbf_is_float(variant.type)) return widen(span.start, j * LANES, variant.type);
    return weight_at(span.codes, j, nbf_is_signed(variant.type), scale, offset, variant);
}

typedef struct padded_span {
    uint8_t bytes[4 * sizeof(floats)];
} padded_span;

static NBF_NOINLINE void pad_span(padded_span *pad, const uint8_t *start, int64_t count) {
    *pad = (padded_span){0};
    memcpy(pad->bytes, start, (size_t)count);
}

/* `count` entries from the row of a grid that covers `row` of the tensor; zeros if it is absent. */
static void widen_entries(float *out, const nbf_grid *grid, int64_t row_entries, int64_t row,
                          int64_t first, int64_t count) {
    if (!grid->type) {
        memset(out, 0, (size_t)count * sizeof *out);
        return;
    }
    first += (grid->block[0] == 1 ? row : row / grid->block[0]) * row_entries;
    const int64_t bits = nbf_bits(grid->type);
    const int64_t whole = first * bits % 8 ? 0 : count / LANES * LANES;
    int64_t i = 0;
    nbf_prefetch(grid->data, first * bits / 8 + 1024);
    for (; grid->type == NBF_F16 && i < whole; i += LANES)
        store_floats(out + i, widen(grid->data, first + i, NBF_F16));
    for (; i < whole; i += LANES) store_floats(out + i, widen(grid->data, first + i, grid->type));
    if (i < count) nbf_widen(out + i, grid->type, grid->data, first + i, count - i);
}

/* A grid's entries for a piece of one row of [N, K], whose blocks are a power of two. */
typedef struct row_grid {
    const nbf_grid *grid;
    int64_t row_entries;
    int shift;   /* from K to the entry */
    ints spread; /* from the first entry of a span to each lane's */
    float entries[DIRECT_PIECE / 4 + LANES];
} row_grid;

static void start_row_grid(row_grid *g, const nbf_grid *grid, const nbf_tensor *t) {
    g->grid = grid;
    g->row_entries = grid->type ? nbf_grid_length(grid, t, 1) : 1;
    g->shift = g->row_entries == 1 ? 62 : __builtin_ctzll((uint64_t)grid->block[1]);
    for (int lane = 0; lane < LANES; lane++)
        g->spread[lane] = (int32_t)((int64_t)lane * nbf_fields_of(t->type) >> g->shift);
}

NBF_INLINE void load_row_grid(row_grid *g, int64_t n, int64_t k, int64_t length) {
    const int64_t first = k >> g->shift, count = ((k + length - 1) >> g->shift) - first + 1;
    store_floats(g->entries + count, (floats){0});
    widen_entries(g->entries, g->grid, g->row_entries, n, first, count);
}

NBF_INLINE floats entries_at(const row_grid *g, int64_t in_piece) {
    return permute(load_floats(g->entries + (in_piece >> g->shift)), g->spread);
}

NBF_INLINE floats add_span(floats sum, const uint8_t *start, const float *x, int64_t at,
                           const row_grid *scales, const row_grid *offsets,
                           const float_variant variant) {
    const int fields = nbf_fields_of(variant.type);
    const span_view span = open_span(start, variant.type);
    const bool dense = nbf_is_float(variant.type);
    const floats scale = dense ? sum : entries_at(scales, at),
                 offset = variant.kind ? entries_at(offsets, at) : sum;
    const uint64_t in_line = (uint64_t)at % (uint64_t)(NBF_PANEL * fields);
    x += dense ? at : at - (int64_t)(in_line - in_line / (uint64_t)fields);
    floats part = {0};
    NBF_UNROLL
    for (int j = 0; j < fields; j++) {
        const floats w = weight_in_span(span, j, scale, offset, variant),
                     value = load_floats(x + j * (dense ? LANES : NBF_PANEL));
        part = j ? madd(w, value, part) : w * value;
    }
    return scale_factors_out(variant) ? madd(part, scale, sum) : sum + part;
}

NBF_INLINE float dot_piece(const uint8_t *codes, const float *x, int64_t length,
                           const row_grid *scales, const row_grid *offsets,
                           const float_variant variant) {
    const int span = nbf_fields_of(variant.type) * LANES;
    floats sum = {0};
    const int64_t whole = length / span * span;
    if (whole < length) {
        padded_span pad;
        pad_span(&pad, codes + whole * nbf_bits(variant.type) / 8,
                 (length - whole) * nbf_bits(variant.type) / 8);
        sum = add_span(sum, pad.bytes, x, whole, scales, offsets, variant);
    }
    for (int64_t at = 0; at < whole; at += span, codes += span_bytes(variant.type)) {
        NBF_UNROLL
        for (int line = 0; line < span_bytes(variant.type); line += NBF_LINE)
            nbf_prefetch(codes, DIRECT_AHEAD + line);
        sum = add_span(sum, codes, x, at, scales, offsets, variant);
    }
    /* Each round adds the upper half of the lanes to the lower, and spreads the result out. */
    NBF_UNROLL
    for (int lanes = LANES; lanes > 1; lanes /= 2) {
        floats zipped[2];
        zip_floats(zipped, sum, sum);
        sum = zipped[0] + zipped[1];
    }
    return sum[0];
}

NBF_INLINE void rows_loop(const void *tile, const float_variant variant) {
    const nbf_direct_tile t = *(const nbf_direct_tile *)tile;
    const nbf_tensor *tensor = &t.weights->tensor;
    const int64_t depth = t.weights->k;
    row_grid scales, offsets;
    start_row_grid(&scales, &tensor->scale, tensor);
    start_row_grid(&offsets, &tensor->offset, tensor);
    for (int64_t i = 0; i < t.features; i++) {
        for (int64_t k = 0; k < depth; k += DIRECT_PIECE) {
            const int64_t n = t.first + i, length = nbf_min(DIRECT_PIECE, depth - k);
            const uint8_t *codes =
                (const uint8_t *)tensor->data + (n * depth + k) * nbf_bits(variant.type) / 8;
            if (!nbf_is_float(variant.type)) load_row_grid(&scales, n, k, length);
            if (variant.kind) load_row_grid(&offsets, n, k, length);
            for (int row = 0; row < t.rows; row++)
                t.sums[row * t.stride + i] += dot_piece(codes, t.x + row * t.x_stride + k, length,
                                                        &scales, &offsets, variant);
        }
    }
}

/* Perfect shuffles of each span. log2(LANES) of them take it from natural order to the order of
 * the fields, and log2(fields) take it back. */
NBF_INLINE void shuffle_spans(float *values, int64_t count, const int fields, const int rounds) {
    for (float *span = values; span < values + count; span += fields * LANES) {
        floats v[MOST_FIELDS], next[MOST_FIELDS];
        NBF_UNROLL
        for (int j = 0; j < fields; j++) v[j] = load_floats(span + j * LANES);
        NBF_UNROLL
        for (int round = 0; round < rounds; round++) {
            NBF_UNROLL
            for (int j = 0; j < fields / 2; j++) zip_floats(next + 2 * j, v[j], v[j + fields / 2]);
            NBF_UNROLL
            for (int j = 0; j < fields; j++) v[j] = next[j];
        }
        NBF_UNROLL
        for (int j = 0; j < fields; j++) store_floats(span + j * LANES, v[j]);
    }
}

static NBF_NOINLINE void reorder(float *values, int64_t count, int fields, bool to_fields) {
    enum { LANE_BITS = LANES == 16 ? 4 : LANES == 8 ? 3 : 2 };
    if (fields == 8 && to_fields) shuffle_spans(values, count, 8, LANE_BITS);
    if (fields == 4 && to_fields) shuffle_spans(values, count, 4, LANE_BITS);
    if (fields == 8 && !to_fields) shuffle_spans(values, count, 8, 3);
    if (fields == 4 && !to_fields) shuffle_spans(values, count, 4, 2);
}

/* A grid's entries for each of the tile's features of [K, N], in the order of the fields. Returns
 * the K at which they end. */
static int64_t load_columns(float *out, const nbf_grid *grid, const nbf_direct_tile *t, int64_t k) {
    const nbf_tensor *tensor = &t->weights->tensor;
    const int64_t block = grid->type ? grid->block[1] : 1, first = t->first / block;
    const int64_t count = (t->first + t->features - 1) / block - first + 1;
    widen_entries(out, grid, nbf_ceil_div(t->weights->n, block), k, first, count);
    for (int64_t entry = count - 1, end = t->features; block > 1 && entry >= 0; entry--) {
        const float value = out[entry];
        for (const int64_t start = nbf_max(0, (first + entry) * block - t->first); end > start;)
            out[--end] = value;
    }
    memset(out + t->features, 0, (size_t)(t->stride - t->features) * sizeof *out);
    reorder(out, t->stride, nbf_fields_of(tensor->type), true);
    return grid->type ? (k / grid->block[0] + 1) * grid->block[0] : t->weights->k;
}

/* Rows of [K, N] that share their parameters, and are read side by side. */
enum { MIRRORED_RUN = 8 };

typedef struct run {
    const uint8_t *codes;
    int64_t stride, count;
} run;

/* Prefetches a strided matrix in the order of its addresses, which memory serves much faster than
 * the order of use. */
typedef struct fetcher {
    const void *base;
    int64_t at, row_end, width, stride; /* bytes */
} fetcher;

NBF_INLINE fetcher fetcher_for(const void *base, int64_t first, int64_t width, int64_t stride) {
    return (fetcher){base, first, first + width, width, stride};
}

NBF_INLINE void fetch_next(fetcher *f, const int count) {
    NBF_UNROLL
    for (int line = 0; line < count; line += NBF_LINE) nbf_prefetch(f->base, f->at + line);
    f->at += count;
    if (__builtin_expect(f->at < f->row_end, 1)) return;
    f->row_end += f->stride;
    f->at = f->row_end - f->width;
}

/* For the grid's row after the one that covers `k`. */
static fetcher next_entries(const nbf_grid *grid, const nbf_direct_tile *t, int64_t k) {
    const int64_t bits = nbf_bits(grid->type), row = nbf_ceil_div(t->weights->n, grid->block[1]);
    return fetcher_for(grid->data,
                       ((k / grid->block[0] + 1) * row + t->first / grid->block[1]) * bits / 8,
                       t->stride / grid->block[1] * bits / 8, 0);
}

NBF_INLINE void add_run(float *sums, run r, const float *x, const float *scales,
                        const float *offsets, fetcher *ahead, bool fetch,
                        const float_variant variant) {
    const int fields = nbf_fields_of(variant.type);
    floats part[MOST_FIELDS] = {0};
    for (int64_t i = 0; i < r.count; i++, r.codes += r.stride) {
        const floats value = splat(x[i]);
        const span_view span = open_span(r.codes, variant.type);
        if (fetch) fetch_next(ahead, span_bytes(variant.type));
        NBF_UNROLL
        for (int j = 0; j < fields; j++)
            part[j] = madd(weight_in_span(span, j, load_floats(scales + j * LANES),
                                          load_floats(offsets + j * LANES), variant),
                           value, part[j]);
    }
    NBF_UNROLL
    for (int j = 0; j < fields; j++) {
        const floats sum = load_floats(sums + j * LANES);
        store_floats(sums + j * LANES, scale_factors_out(variant)
                                           ? madd(part[j], load_floats(scales + j * LANES), sum)
                                           : sum + part[j]);
    }
}

NBF_INLINE void mirrored_loop(const void *tile, const float_variant variant) {
    const nbf_direct_tile t = *(const nbf_direct_tile *)tile;
    const nbf_tensor *tensor = &t.weights->tensor;
    const int64_t depth = t.weights->k, bits = nbf_bits(variant.type),
                  span = nbf_fields_of(variant.type) * LANES;
    const int64_t stride = t.weights->n * bits / 8;
    const int64_t width = nbf_round_up(t.features, span) * bits / 8;
    const int64_t rows_ahead = MIRRORED_RUN + MIRRORED_AHEAD / width;
    fetcher codes =
                fetcher_for(tensor->data, rows_ahead * stride + t.first * bits / 8, width, stride),
            entries = {0};
    _Alignas(64) float scales[NBF_DIRECT_SUMS], offsets[NBF_DIRECT_SUMS];
    int64_t scales_end = nbf_is_float(variant.type) ? depth : 0,
            offsets_end = variant.kind ? 0 : depth;
    for (int64_t k = 0, count = 0; k < depth; k += count) {
        if (k == scales_end) {
            scales_end = load_columns(scales, &tensor->scale, &t, k);
            entries = next_entries(&tensor->scale, &t, k);
        }
        if (k == offsets_end) offsets_end = load_columns(offsets, &tensor->offset, &t, k);
        count = nbf_min(nbf_min(k + (nbf_is_float(variant.type) ? MIRRORED_RUN / 2 : MIRRORED_RUN),
                                depth),
                        nbf_min(scales_end, offsets_end)) -
                k;
        for (int64_t at = 0; at < t.features; at += span) {
            run r = {(const uint8_t *)tensor->data + k * stride + (t.first + at) * bits / 8, stride,
                     count};
            padded_span pads[MIRRORED_RUN];
            if (__builtin_expect(at + span > t.features, 0)) {
                for (int64_t i = 0; i < count; i++)
                    pad_span(&pads[i], r.codes + i * stride, (t.features - at) * bits / 8);
                r = (run){(const uint8_t *)pads, sizeof *pads, count};
            }
            if (!nbf_is_float(variant.type)) fetch_next(&entries, LANES * 4);
            for (int row = 0; row < t.rows; row++)
                add_run(t.sums + row * t.stride + at, r, t.x + row * t.x_stride + k, scales + at,
                        offsets + at, &codes, row == 0, variant);
        }
    }
    if (!nbf_is_float(variant.type))
        reorder(t.sums, t.rows * t.stride, nbf_fields_of(variant.type), false);
}

NBF_INLINE float_variant variant_of(const nbf_tensor *t) {
    return (float_variant){t->type, t->offset_kind, false};
}

NBF_NOINLINE static void direct_rows(const nbf_direct_tile *t) {
    with_variant(rows_loop, t, variant_of(&t->weights->tensor));
}
NBF_NOINLINE static void direct_mirrored(const nbf_direct_tile *t) {
    with_variant(mirrored_loop, t, variant_of(&t->weights->tensor));
}

static void direct(const nbf_direct_tile *t) {
    (t->weights->k_axis == 1 ? direct_rows : direct_mirrored)(t);
}

#endif
