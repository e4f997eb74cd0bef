/* From weights back to a tensor. */
#include <nibfold/convert.h>

#include "kernels/weights/weights.h"
#include "layout/fields.h"
#include "layout/transpose.h"

static void unpack_fields(const nbf_weights *w, void *codes) {
    for (int64_t n = 0; n < w->features; n++) {
        for (int64_t k = 0; k < w->k; k += NBF_CHUNK) {
            uint8_t chunk[NBF_CHUNK];
            nbf_read_chunk(w, w->first + n, k / NBF_CHUNK, chunk);
            nbf_pack_fields(codes, n * w->k + k, chunk, nbf_min(NBF_CHUNK, w->k - k),
                            nbf_bits(w->tensor.type));
        }
    }
}

/* For a plane that has the 16 features' entries side by side, `length` times. */
static void unpack_entries(const nbf_weights *w, nbf_part part, int64_t length, void *entries) {
    const int bits = nbf_bits(nbf_part_type(&w->tensor, part));
    const int64_t together = part == NBF_CODES ? length : nbf_blocks_together(w, part);
    for (int64_t n = 0, count = 0; n < w->features; n += count) {
        const uint8_t *panel = nbf_panel_start(w, part, (w->first + n) / NBF_PANEL);
        const int64_t lane = (w->first + n) % NBF_PANEL;
        count = nbf_min(NBF_PANEL - lane, w->features - n);
        for (int64_t run = 0; run < length / together; run++)
            nbf_transpose_window(entries, (nbf_window){n * length + run * together, length},
                                 panel + run * w->merged_bytes, (nbf_window){lane, NBF_PANEL},
                                 together, count, bits);
    }
}

/* Each of `t`'s rows of tables is that of the first feature in its block. */
static void unpack_tables(const nbf_weights *w, const nbf_tensor *t, uint8_t *tables) {
    const nbf_grid *stored = &w->tensor.table;
    const int64_t rows = nbf_grid_length(&t->table, t, 0);
    const size_t row_bytes = nbf_part_bytes(t, NBF_TABLE) / (size_t)rows;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t from = (w->first + row * t->table.block[0]) / stored->block[0];
        memcpy(tables + (size_t)row * row_bytes,
               (const uint8_t *)stored->data + (size_t)from * row_bytes, row_bytes);
    }
}

/* A view that starts within a block of tables gets one for each row. */
static nbf_status unpack(const nbf_weights *w, nbf_tensor *t, nbf_error *error) {
    int64_t *block = &t->table.block[0];
    if (t->table.type && *block < w->n && w->first % *block) *block = 1;
    t->shape[0] = w->features;
    void *parts[NBF_PARTS];
    NBF_TRY(nbf_tensor_settle(t, error));
    NBF_TRY(nbf_tensor_allocate_all(t, parts, error));
    if (nbf_lies_as_floats(t))
        unpack_entries(w, NBF_CODES, w->k, parts[NBF_CODES]);
    else
        unpack_fields(w, parts[NBF_CODES]);
    for (nbf_part part = NBF_SCALES; part < NBF_TABLE; part++)
        if (parts[part])
            unpack_entries(w, part, nbf_grid_length(nbf_grid_of(t, part), t, 1), parts[part]);
    if (parts[NBF_TABLE]) unpack_tables(w, t, parts[NBF_TABLE]);
    if (parts[NBF_ORDER]) memcpy(parts[NBF_ORDER], w->tensor.order, nbf_part_bytes(t, NBF_ORDER));
    return NBF_OK;
}

static nbf_status copy_rows(const nbf_weights *w, nbf_tensor *t, nbf_error *error) {
    NBF_TRY(nbf_slice(t, 1 - w->k_axis, w->first, w->features, t, error));
    return nbf_tensor_copy(t, t, error);
}

static nbf_status import_rows(const nbf_weights *w, nbf_tensor *t, nbf_error *error) {
    NBF_TRY(nbf_import_gguf(w->ggml_type, 2, (int64_t[]){w->features, w->k},
                            w->blocks + w->first * w->row_bytes,
                            (size_t)(w->features * w->row_bytes), t, error));
    return nbf_lies_as_floats(t) ? nbf_tensor_copy(t, t, error) : NBF_OK;
}

nbf_status nbf_weights_unpack(const nbf_weights *weights, nbf_orientation orientation,
                              nbf_tensor *out, nbf_error *error) {
    NBF_TRY(nbf_require(weights, "weights", error));
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_check_orientation(orientation, error));
    const nbf_shape_op transpose = nbf_swap_of_last_axes(2);
    const bool turn = (orientation == NBF_NK) != (weights->k_axis == 1);
    nbf_tensor t = weights->tensor;
    nbf_status status =
        (weights->blocks                              ? import_rows
         : weights->interleaved && !weights->in_place ? unpack
                                                      : copy_rows)(weights, &t, error);
    if (status == NBF_OK && turn) status = nbf_fold(&t, &transpose, 1, &t, error);
    return nbf_tensor_finish(status, &t, out);
}
