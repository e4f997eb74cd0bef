/* Weights, and the packed format that docs/formats.md specifies.
 *
 * Interleaved weights are cut into panels of 16 output features. Codes, scales and offsets are
 * three planes, each holding one panel after another. Within a panel:
 *
 *   codes    lines of 64 bytes, with one 32-bit word for each of the 16 features
 *              8-bit  line i, byte j of a word:  k = 4i + j, as a signed code
 *              4-bit  line i, byte j of a word:  k = 8i + j in the low nibble and 8i + j + 4 in
 *                                                the high one, each as a signed code plus 8
 *   dense    for each k, the 16 features' values
 *   scales   for each block, the 16 features' values, in the source's type; offsets likewise
 *
 * The signed code is the source's code minus its type's midpoint. K is padded to a multiple of 32
 * and N to one of 16, with zero bits. */
#ifndef NBF_WEIGHTS_H
#define NBF_WEIGHTS_H

#include <nibfold/weights.h>

#include "layout/tensor.h"

enum {
    NBF_PANEL = 16,     /* features in a panel */
    NBF_LINE = 64,      /* bytes in a line of codes */
    NBF_MIN_BLOCK = 16, /* an interleaved block is a multiple of this, or a whole row */
    NBF_CHUNK = 32      /* K is padded to this */
};

/* What a kernel must be able to do with weights. Each is a bit, and weights are in one class. */
typedef enum nbf_weights_class {
    NBF_CLASS_DENSE = 1 << 0, /* interleaved floats */
    NBF_CLASS_CODES = 1 << 1, /* interleaved codes of 4 or 8 bits, with float scales */
    /* The rest lie as the tensor did. */
    NBF_CLASS_WORDS = 1 << 2,   /* such codes in [N, K], in blocks of whole 32-bit words */
    NBF_CLASS_REGULAR = 1 << 3, /* floats, or such codes in [K, N]; rows start on a byte */
    NBF_CLASS_IRREGULAR = 1 << 4,
    NBF_CLASS_INTERLEAVED = NBF_CLASS_WORDS - 1
} nbf_weights_class;

struct nbf_weights {
    /* A checked tensor as it lies. If `interleaved`, it is [N, K], its scale and offset both have
     * the blocks {1, block}, and its pointers are to the planes. */
    nbf_tensor tensor;
    bool interleaved;
    nbf_weights_class class;
    int k_axis; /* of `tensor` */
    int64_t n, k;
    int64_t panel_bytes[NBF_ORDER];     /* from panel to panel in each plane; 0 if it is absent */
    int64_t plane_start[NBF_PARTS + 1]; /* in the packed bytes; the last entry is their end */
    uint64_t order_hash;                /* of K's order; 0 if it has none */
    const uint8_t *packed;              /* NULL if the tensor is borrowed */
    void *owned;
};

/* Sets everything that follows from `tensor`'s description, `interleaved` and `k_axis`. */
nbf_status nbf_weights_measure(nbf_weights *w, nbf_error *error);

void nbf_write_header(const nbf_weights *w, uint8_t *packed);

/* Checks packed bytes and describes them in `w`. */
nbf_status nbf_read_header(const uint8_t *packed, size_t bytes, nbf_weights *w, nbf_error *error);

/* Checks a caller's tensor and describes it as it lies. */
nbf_status nbf_weights_accept(const nbf_tensor *tensor, const nbf_weights_options *options,
                              nbf_weights *w, nbf_error *error);

/* Dequantizes at most NBF_PIECE weights of the feature at position `n`, ignoring any order. */
void nbf_weights_read_piece(const nbf_weights *w, int64_t n, int64_t first, int64_t count,
                            float *out);

NBF_INLINE const void *nbf_k_order(const nbf_weights *w) {
    return w->tensor.order_axis == w->k_axis ? w->tensor.order : NULL;
}

NBF_INLINE const void *nbf_n_order(const nbf_weights *w) {
    return w->tensor.order_axis != w->k_axis ? w->tensor.order : NULL;
}

/* The rest is for interleaved weights. */

NBF_INLINE const uint8_t *nbf_panel_start(const nbf_weights *w, nbf_part plane, int64_t panel) {
    return w->packed + w->plane_start[plane] + panel * w->panel_bytes[plane];
}

NBF_INLINE int nbf_signed_code(const nbf_weights *w, int64_t n, int64_t k) {
    const uint8_t *words = nbf_panel_start(w, NBF_CODES, n / NBF_PANEL) + n % NBF_PANEL * 4;
    if (nbf_bits(w->tensor.type) == 8) return (int8_t)words[k / 4 * NBF_LINE + k % 4];
    return (words[k / 8 * NBF_LINE + k % 4] >> (k & 4) & 15) - 8;
}

/* The scale or offset of weight (n, k); 0 if the plane is absent. */
NBF_INLINE float nbf_parameter(const nbf_weights *w, nbf_part plane, int64_t n, int64_t k) {
    const nbf_grid *grid = plane == NBF_SCALES ? &w->tensor.scale : &w->tensor.offset;
    if (!grid->type) return 0;
    return nbf_get(grid->type, nbf_panel_start(w, plane, n / NBF_PANEL),
                   k / grid->block[1] * NBF_PANEL + n % NBF_PANEL);
}

/* Whether a weight is anything but scale * signed code. */
NBF_INLINE bool nbf_is_shifted(const nbf_weights *w) {
    return w->tensor.offset_kind != NBF_OFFSET_NONE || nbf_midpoint(w->tensor.type) != 0;
}

#endif
