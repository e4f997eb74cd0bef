/* From weights back to a tensor. */
#include "kernels/weights/weights.h"

#include "layout/fields.h"
#include "layout/transpose.h"
#include "layout/widen.h"

static void unpack_fields(const nbf_weights *w, void *codes) {
    for (int64_t n = 0; n < w->n; n++) {
        for (int64_t k = 0; k < w->k; k += NBF_CHUNK) {
            uint8_t chunk[NBF_CHUNK];
            nbf_read_chunk(w, n, k / NBF_CHUNK, chunk);
            nbf_pack_fields(codes, n * w->k + k, chunk, nbf_min(NBF_CHUNK, w->k - k),
                            nbf_bits(w->tensor.type));
        }
    }
}

/* For a plane that has the 16 features' entries side by side, `length` times. */
static void unpack_entries(const nbf_weights *w, nbf_part part, int64_t length, void *entries) {
    const int bits = nbf_bits(nbf_part_type(&w->tensor, part));
    const int64_t together = part == NBF_CODES ? length : nbf_blocks_together(w, part);
    for (int64_t n = 0; n < w->n; n += NBF_PANEL) {
        const uint8_t *panel = nbf_panel_start(w, part, n / NBF_PANEL);
        for (int64_t run = 0; run < length / together; run++)
            nbf_transpose_window(entries, (nbf_window){n * length + run * together, length},
                                 panel + run * w->woven_bytes, (nbf_window){0, NBF_PANEL}, together,
                                 nbf_min(NBF_PANEL, w->n - n), bits);
    }
}

static nbf_status unpack(const nbf_weights *w, nbf_tensor *t, nbf_error *error) {
    void *parts[NBF_PARTS];
    NBF_TRY(nbf_tensor_allocate_all(t, parts, error));
    if (nbf_lies_as_floats(t))
        unpack_entries(w, NBF_CODES, w->k, parts[NBF_CODES]);
    else
        unpack_fields(w, parts[NBF_CODES]);
    for (nbf_part part = NBF_SCALES; part < NBF_PARTS; part++) {
        if (!parts[part]) continue;
        if (part < NBF_TABLE)
            unpack_entries(w, part, nbf_grid_length(nbf_grid_of(t, part), t, 1), parts[part]);
        else
            memcpy(parts[part], nbf_part_data(&w->tensor, part), nbf_part_bytes(t, part));
    }
    return NBF_OK;
}

static nbf_status give_back(const nbf_weights *weights, nbf_orientation orientation, bool compact,
                            nbf_tensor *out, nbf_error *error) {
    NBF_TRY(nbf_require(weights, "weights", error));
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    if ((unsigned)orientation > NBF_KN)
        return NBF_FAIL(error, NBF_INVALID, "%d is not an orientation", (int)orientation);
    const nbf_shape_op transpose = {
        .size = sizeof transpose, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0}};
    const bool turn = (orientation == NBF_NK) != (weights->k_axis == 1);
    nbf_tensor t = weights->tensor;
    nbf_status status =
        weights->interleaved ? unpack(weights, &t, error) : nbf_tensor_copy(&t, &t, error);
    if (status == NBF_OK && turn) status = nbf_fold(&t, &transpose, 1, &t, error);
    if (status == NBF_OK && !compact) status = nbf_widen_checked(&t, error);
    return nbf_tensor_finish(status, &t, out, error);
}

nbf_status nbf_weights_unpack(const nbf_weights *weights, nbf_orientation orientation,
                              nbf_tensor *out, nbf_error *error) {
    return give_back(weights, orientation, false, out, error);
}

nbf_status nbf_weights_unpack_compact(const nbf_weights *weights, nbf_orientation orientation,
                                      nbf_tensor *out, nbf_error *error) {
    return give_back(weights, orientation, true, out, error);
}
