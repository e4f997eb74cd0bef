/* A tensor's buffers as an array, so that nothing else has to list them. */
#ifndef NBF_PARTS_H
#define NBF_PARTS_H

#include "layout/types.h"

/* In the order in which packed weights store them. Those between the codes and the order are
 * grids. */
typedef enum nbf_part { NBF_CODES, NBF_SCALES, NBF_OFFSETS, NBF_ORDER, NBF_PARTS } nbf_part;

static const struct {
    const char *name;
    size_t grid; /* its place in nbf_tensor */
} nbf_parts[NBF_PARTS] = {
    [NBF_CODES] = {"data", 0},
    [NBF_SCALES] = {"scale", offsetof(nbf_tensor, scale)},
    [NBF_OFFSETS] = {"offset", offsetof(nbf_tensor, offset)},
    [NBF_ORDER] = {"order", 0},
};

NBF_INLINE nbf_grid *nbf_edit_grid(nbf_tensor *t, nbf_part part) {
    return (nbf_grid *)((uint8_t *)t + nbf_parts[part].grid);
}

/* In a checked tensor, a grid that is absent is all zero. */
NBF_INLINE const nbf_grid *nbf_grid_of(const nbf_tensor *t, nbf_part part) {
    return nbf_edit_grid((nbf_tensor *)t, part);
}

NBF_INLINE const void **nbf_edit_data(nbf_tensor *t, nbf_part part) {
    if (part == NBF_CODES) return &t->data;
    return part == NBF_ORDER ? &t->order : &nbf_edit_grid(t, part)->data;
}

NBF_INLINE const void *nbf_part_data(const nbf_tensor *t, nbf_part part) {
    return *nbf_edit_data((nbf_tensor *)t, part);
}

/* For any part but the order; 0 if it is absent. */
NBF_INLINE nbf_type nbf_part_type(const nbf_tensor *t, nbf_part part) {
    return part == NBF_CODES ? t->type : nbf_grid_of(t, part)->type;
}

/* For a checked tensor; 0 if the part is absent. */
NBF_INLINE size_t nbf_part_bytes(const nbf_tensor *t, nbf_part part) {
    if (part == NBF_CODES) return t->bytes;
    if (part != NBF_ORDER) return nbf_grid_of(t, part)->bytes;
    return t->order ? (size_t)t->shape[t->order_axis] * sizeof(int32_t) : 0;
}

#endif
