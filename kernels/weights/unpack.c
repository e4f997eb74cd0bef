/* From weights back to a tensor. */
#include "kernels/weights/weights.h"

static void unpack_codes(const nbf_weights *w, void *codes) {
    const nbf_type type = w->tensor.type;
    const int bits = nbf_bits(type), midpoint = nbf_midpoint(type);
    for (int64_t n = 0; n < w->n; n++) {
        const uint8_t *panel = nbf_panel_start(w, NBF_CODES, n / NBF_PANEL);
        for (int64_t k = 0; k < w->k; k++)
            nbf_set_bits(codes, n * w->k + k, bits,
                         nbf_is_float(type)
                             ? nbf_get_bits(panel, k * NBF_PANEL + n % NBF_PANEL, bits)
                             : (uint32_t)(nbf_signed_code(w, n, k) + midpoint));
    }
}

static void unpack_grid(const nbf_weights *w, nbf_part plane, const nbf_grid *grid, void *entries) {
    const int64_t blocks = nbf_grid_length(grid, &w->tensor, 1);
    const int bits = nbf_bits(grid->type);
    for (int64_t n = 0; n < w->n; n++)
        for (int64_t b = 0; b < blocks; b++)
            nbf_set_bits(entries, n * blocks + b, bits,
                         nbf_get_bits(nbf_panel_start(w, plane, n / NBF_PANEL),
                                      b * NBF_PANEL + n % NBF_PANEL, bits));
}

static nbf_status unpack(const nbf_weights *w, nbf_tensor *t, nbf_error *error) {
    void *parts[NBF_PARTS];
    NBF_TRY(nbf_tensor_allocate_all(t, parts, error));
    unpack_codes(w, parts[NBF_CODES]);
    for (nbf_part part = NBF_SCALES; part < NBF_ORDER; part++)
        if (parts[part]) unpack_grid(w, part, nbf_grid_of(t, part), parts[part]);
    if (t->order) memcpy(parts[NBF_ORDER], w->tensor.order, nbf_part_bytes(t, NBF_ORDER));
    return NBF_OK;
}

nbf_status nbf_weights_unpack(const nbf_weights *weights, nbf_orientation orientation,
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
    return nbf_tensor_finish(status, &t, out);
}
