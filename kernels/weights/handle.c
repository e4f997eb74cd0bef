/* The life of a weights handle. */
#include "kernels/weights/header.h"
#include "kernels/weights/tray.h"
#include "layout/formats/gguf_blocks.h"

#include <stdlib.h>

nbf_status nbf_weights_accept(const nbf_tensor *tensor, const nbf_weights_options *options,
                              nbf_weights *w, nbf_error *error) {
    nbf_weights_options o = NBF_INIT(nbf_weights_options);
    if (options) NBF_TRY(NBF_READ_TAGGED(&o, options, "options", error));
    NBF_TRY(nbf_check_orientation(o.orientation, error));
    *w = (nbf_weights){.k_axis = o.orientation == NBF_NK};
    NBF_TRY(nbf_tensor_accept(tensor, &w->tensor, error));
    if (w->tensor.rank != 2)
        return NBF_FAIL(error, NBF_INVALID, "weights have rank 2, not shape %s",
                        NBF_SHAPE_TEXT(&w->tensor));
    return nbf_weights_measure(w, error);
}

static nbf_status copy_handle(const nbf_weights *w, nbf_weights **out, nbf_error *error) {
    *out = malloc(sizeof **out);
    if (!*out) return nbf_no_memory(sizeof **out, error);
    **out = *w;
    return NBF_OK;
}

static nbf_status make_handle(nbf_weights *w, nbf_weights **out, nbf_error *error) {
    nbf_weights_classify(w);
    const void *order = nbf_k_order(w);
    for (int64_t k = 0; order && k < w->k; k++)
        w->order_hash = nbf_hash(w->order_hash, (uint64_t)nbf_order_at(order, k));
    return copy_handle(w, out, error);
}

nbf_status nbf_weights_open(const void *packed, size_t bytes, nbf_weights **out, nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(nbf_require(packed, "packed", error));
    nbf_weights w;
    NBF_TRY(nbf_read_header(packed, bytes, &w, error));
    return make_handle(&w, out, error);
}

nbf_status nbf_weights_borrow(const nbf_tensor *tensor, const nbf_weights_options *options,
                              nbf_weights **out, nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    nbf_weights w;
    NBF_TRY(nbf_weights_accept(tensor, options, &w, error));
    w.interleaved = w.in_place = nbf_fits_tray(&w);
    return make_handle(&w, out, error);
}

nbf_status nbf_weights_borrow_gguf(int ggml_type, int64_t n, int64_t k, const void *data,
                                   size_t bytes, nbf_weights **out, nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    nbf_tensor t;
    nbf_weights w;
    NBF_TRY(nbf_accept_gguf(ggml_type, 2, (int64_t[]){n, k}, data, bytes, &t, error));
    if (!nbf_is_quantized(&t)) return nbf_weights_borrow(&t, NULL, out, error);
    NBF_TRY(nbf_describe_blocks(ggml_type, n, k, &w, error));
    w.blocks = data;
    return make_handle(&w, out, error);
}

nbf_status nbf_check_rows(const nbf_weights *w, int64_t first, int64_t count, nbf_error *error) {
    if (first >= 0 && count >= 0 && count <= w->features - first) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "%" PRId64 " rows from row %" PRId64 " are not among the %" PRId64 " rows",
                    count, first, w->features);
}

static nbf_status check_in_order(const nbf_weights *w, int64_t count, nbf_error *error) {
    if (count == w->n || !nbf_n_order(w)) return NBF_OK;
    return NBF_FAIL(error, NBF_DECLINED,
                    "the rows are stored out of order, so %" PRId64 " of them do not lie together",
                    count);
}

nbf_status nbf_check_stack(const nbf_weights *w, int64_t experts, nbf_error *error) {
    if (experts < 1 || w->features % experts)
        return NBF_FAIL(error, NBF_INVALID, "%" PRId64 " rows are no stack of %" PRId64 " experts",
                        w->features, experts);
    return check_in_order(w, w->features / experts, error);
}

nbf_status nbf_weights_view(const nbf_weights *weights, int64_t first, int64_t count,
                            nbf_weights **out, nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(nbf_require(weights, "weights", error));
    NBF_TRY(nbf_check_rows(weights, first, count, error));
    if (count == 0) return NBF_FAIL(error, NBF_INVALID, "a view needs at least one row");
    NBF_TRY(check_in_order(weights, count, error));
    nbf_weights view = *weights;
    view.first += first;
    view.features = count;
    view.owned = NULL;
    view.from_gguf = false;
    return copy_handle(&view, out, error);
}

nbf_status nbf_weights_expert(const nbf_weights *stack, int64_t experts, int64_t index,
                              nbf_weights **out, nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(nbf_require(stack, "stack", error));
    NBF_TRY(nbf_check_stack(stack, experts, error));
    if (index < 0 || index >= experts)
        return NBF_FAIL(error, NBF_INVALID, "%" PRId64 " is not among the %" PRId64 " experts",
                        index, experts);
    const int64_t rows = stack->features / experts;
    return nbf_weights_view(stack, index * rows, rows, out, error);
}

void nbf_weights_destroy(nbf_weights *weights) {
    if (weights) nbf_free(weights->owned);
    free(weights);
}

nbf_status nbf_weights_describe(const nbf_weights *weights, nbf_weights_info *info,
                                nbf_error *error) {
    NBF_TRY(nbf_require(weights, "weights", error));
    NBF_TRY(NBF_CHECK_TAG(info, "info", error));
    const nbf_tensor *t = &weights->tensor;
    size_t borrowed = 0;
    for (nbf_part part = NBF_CODES; part < NBF_ORDER; part++) borrowed += nbf_part_bytes(t, part);
    if (weights->blocks) borrowed = (size_t)(weights->n * weights->row_bytes);
    const size_t bytes = weights->packed ? (size_t)weights->plane_start[NBF_PARTS] : borrowed;
    const bool view = weights->features < weights->n;
    *info = (nbf_weights_info){
        .size = sizeof *info,
        .n = weights->features,
        .k = weights->k,
        .type = t->type,
        .scale_type = t->scale.type,
        .offset_type = t->offset.type,
        .offset_kind = t->offset_kind,
        .block_n = t->scale.block[1 - weights->k_axis],
        .block_k = t->scale.block[weights->k_axis],
        .interleaved = weights->interleaved,
        .packed = view ? NULL : weights->packed,
        .bytes = view ? bytes / (size_t)weights->n * (size_t)weights->features : bytes,
        .has_table = t->table.type != NBF_TYPE_DEFAULT,
        .super_block_k = t->super_scale.block[weights->k_axis],
    };
    return NBF_OK;
}
