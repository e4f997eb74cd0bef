/* The life of a weights handle, and reading it back. */
#include "kernels/weights/weights.h"

#include "layout/transpose.h"

#include <stdlib.h>

nbf_status nbf_weights_accept(const nbf_tensor *tensor, const nbf_weights_options *options,
                              nbf_weights *w, nbf_error *error) {
    nbf_weights_options o = NBF_INIT(nbf_weights_options);
    if (options) NBF_TRY(NBF_READ_TAGGED(&o, options, "options", error));
    if ((unsigned)o.orientation > NBF_KN)
        return NBF_FAIL(error, NBF_INVALID, "%d is not an orientation", (int)o.orientation);
    *w = (nbf_weights){.k_axis = o.orientation == NBF_NK};
    NBF_TRY(nbf_tensor_accept(tensor, &w->tensor, error));
    if (w->tensor.rank != 2)
        return NBF_FAIL(error, NBF_INVALID, "weights have rank 2, not shape %s",
                        NBF_SHAPE_TEXT(&w->tensor));
    return nbf_weights_measure(w, error);
}

static bool fills_words(const nbf_grid *grid, const nbf_weights *w) {
    const int64_t block = grid->block[1];
    return !grid->type || block == w->k ||
           (!(block & (block - 1)) && block * nbf_bits(w->tensor.type) >= 32);
}

static nbf_weights_class class_of(const nbf_weights *w) {
    const nbf_tensor *t = &w->tensor;
    if (w->interleaved) return nbf_is_quantized(t) ? NBF_CLASS_CODES : NBF_CLASS_DENSE;
    if (t->shape[1] * nbf_bits(t->type) % 8) return NBF_CLASS_IRREGULAR;
    if (w->k_axis == 0 || !nbf_is_quantized(t)) return NBF_CLASS_REGULAR;
    return fills_words(&t->scale, w) && fills_words(&t->offset, w) ? NBF_CLASS_WORDS
                                                                   : NBF_CLASS_IRREGULAR;
}

static nbf_status make_handle(nbf_weights *w, nbf_weights **out, nbf_error *error) {
    w->class = class_of(w);
    const void *order = nbf_k_order(w);
    for (int64_t k = 0; order && k < w->k; k++)
        w->order_hash = nbf_hash(w->order_hash, (uint64_t)nbf_order_at(order, k));
    *out = malloc(sizeof **out);
    if (!*out) return nbf_no_memory(sizeof **out, error);
    **out = *w;
    return NBF_OK;
}

nbf_status nbf_weights_open(const void *packed, size_t bytes, nbf_weights **out, nbf_error *error) {
    NBF_TRY(nbf_require(out, "out", error));
    *out = NULL;
    NBF_TRY(nbf_require(packed, "packed", error));
    nbf_weights w;
    NBF_TRY(nbf_read_header(packed, bytes, &w, error));
    return make_handle(&w, out, error);
}

nbf_status nbf_weights_borrow(const nbf_tensor *tensor, const nbf_weights_options *options,
                              nbf_weights **out, nbf_error *error) {
    NBF_TRY(nbf_require(out, "out", error));
    *out = NULL;
    nbf_weights w;
    NBF_TRY(nbf_weights_accept(tensor, options, &w, error));
    return make_handle(&w, out, error);
}

void nbf_weights_destroy(nbf_weights *weights) {
    if (weights) free(weights->owned);
    free(weights);
}

nbf_status nbf_weights_describe(const nbf_weights *weights, nbf_weights_info *info,
                                nbf_error *error) {
    NBF_TRY(nbf_require(weights, "weights", error));
    NBF_TRY(NBF_CHECK_TAG(info, "info", error));
    const nbf_tensor *t = &weights->tensor;
    const nbf_weights_info ours = {
        .n = weights->n,
        .k = weights->k,
        .type = t->type,
        .scale_type = t->scale.type,
        .offset_type = t->offset.type,
        .offset_kind = t->offset_kind,
        .block_n = t->scale.block[1 - weights->k_axis],
        .block_k = t->scale.block[weights->k_axis],
        .interleaved = weights->interleaved,
        .packed = weights->packed,
        .bytes = weights->packed ? (size_t)weights->plane_start[NBF_PARTS]
                                 : t->bytes + t->scale.bytes + t->offset.bytes,
    };
    NBF_WRITE_TAGGED(info, &ours);
    return NBF_OK;
}

static void read_interleaved(const nbf_weights *w, int64_t n, int64_t first, int64_t count,
                             float *out) {
    const nbf_tensor *t = &w->tensor;
    if (!nbf_is_quantized(t)) {
        const uint8_t *panel = nbf_panel_start(w, NBF_CODES, n / NBF_PANEL);
        const int bits = nbf_bits(t->type);
        uint8_t gathered[NBF_PIECE * sizeof(float)];
        nbf_transpose_window(gathered, (nbf_window){0, count}, panel,
                             (nbf_window){first * NBF_PANEL + n % NBF_PANEL, NBF_PANEL}, count, 1,
                             bits);
        nbf_widen(out, t->type, gathered, 0, count);
        return;
    }
    const int64_t block = t->scale.block[1], end = first + count;
    const int midpoint = nbf_midpoint(t->type);
    for (int64_t k = first; k < end;) {
        const float scale = nbf_parameter(w, NBF_SCALES, n, k);
        const float offset = nbf_parameter(w, NBF_OFFSETS, n, k);
        for (const int64_t stop = nbf_min(end, (k / block + 1) * block); k < stop; k++) {
            const float q = (float)(nbf_signed_code(w, n, k) + midpoint);
            *out++ = t->offset_kind == NBF_OFFSET_ADDED ? scale * q + offset : scale * (q - offset);
        }
    }
}

void nbf_weights_read_piece(const nbf_weights *w, int64_t n, int64_t first, int64_t count,
                            float *out) {
    if (w->interleaved)
        read_interleaved(w, n, first, count, out);
    else if (w->k_axis == 1)
        nbf_read_piece(&w->tensor, n, first, count, out);
    else
        for (int64_t i = 0; i < count; i++) nbf_read_piece(&w->tensor, first + i, n, 1, &out[i]);
}

NBF_NOINLINE static void read_row(const nbf_weights *w, int64_t position, nbf_type type, void *out,
                                  int64_t start) {
    for (int64_t first = 0; first < w->k; first += NBF_PIECE) {
        const int64_t count = nbf_min(NBF_PIECE, w->k - first);
        float values[NBF_PIECE];
        nbf_weights_read_piece(w, position, first, count, values);
        nbf_write_piece(out, type, start, nbf_k_order(w), first, count, values);
    }
}

nbf_status nbf_weights_read_rows(const nbf_weights *weights, int64_t first, int64_t count,
                                 nbf_type type, void *out, size_t bytes, nbf_error *error) {
    NBF_TRY(nbf_require(weights, "weights", error));
    if (first < 0 || count < 0 || count > weights->n - first)
        return NBF_FAIL(error, NBF_INVALID,
                        "%" PRId64 " rows from row %" PRId64 " are not among the %" PRId64 " rows",
                        count, first, weights->n);
    NBF_TRY(nbf_check_float_output(type, count * weights->k, out, bytes, error));
    const void *order = nbf_n_order(weights);
    const nbf_float_mode host = nbf_float_mode_enter();
    for (int64_t at = order ? 0 : first; at < (order ? weights->n : first + count); at++) {
        const int64_t row = (order ? nbf_order_at(order, at) : at) - first;
        if (row >= 0 && row < count) read_row(weights, at, type, out, row * weights->k);
    }
    nbf_float_mode_leave(host);
    return NBF_OK;
}
