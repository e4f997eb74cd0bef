/* Weights in place: GGUF's blocks, described as they would be packed. */
#include "kernels/weights/weights.h"
#include "layout/formats/gguf_blocks.h"

nbf_status nbf_weights_borrow_gguf(int ggml_type, int64_t n, int64_t k, const void *data,
                                   size_t bytes, nbf_weights **out, nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    nbf_weights source = {.k_axis = 1, .n = n, .k = k};
    NBF_TRY(nbf_accept_gguf(ggml_type, 2, (int64_t[]){n, k}, data, bytes, &source.tensor, error));
    if (!nbf_is_quantized(&source.tensor)) return nbf_weights_borrow(&source.tensor, NULL, out, error);
    nbf_weights w = {.interleaved = true,
                     .k_axis = 1,
                     .n = n,
                     .k = k,
                     .features = n,
                     .ggml_type = ggml_type,
                     .blocks = data,
                     .row_bytes = (int64_t)bytes / n};
    nbf_describe_interleaved(&source, &w.tensor);
    const nbf_grid *table = &source.tensor.table;
    if (table->type) nbf_widen(w.table, table->type, table->data, 0, (int64_t)table->bytes);
    w.tensor.table.data = w.table;
    NBF_TRY(nbf_make_handle(&w, out, error));
    (*out)->tensor.table.data = (*out)->table;
    return NBF_OK;
}
