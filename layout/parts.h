/* A tensor's buffers as an array, so that nothing else has to list them. */
#ifndef NBF_PARTS_H
#define NBF_PARTS_H

#include "layout/types.h"

/* In the order in which packed weights store them. Those between the codes and the order are
 * grids. */
typedef enum nbf_part {
    NBF_CODES,
    NBF_SCALES,
    NBF_OFFSETS,
    NBF_SUPER_SCALES,
    NBF_SUPER_OFFSETS,
    NBF_TABLE,
    NBF_ORDER,
    NBF_PARTS
} nbf_part;

static const struct {
    const char *name;
    size_t grid; /* its place in nbf_tensor */
} nbf_parts[NBF_PARTS] = {
    [NBF_CODES] = {"data", 0},
    [NBF_SCALES] = {"scale", offsetof(nbf_tensor, scale)},
    [NBF_OFFSETS] = {"offset", offsetof(nbf_tensor, offset)},
    [NBF_SUPER_SCALES] = {"super_scale", offsetof(nbf_tensor, super_scale)},
    [NBF_SUPER_OFFSETS] = {"super_offset", offsetof(nbf_tensor, super_offset)},
    [NBF_TABLE] = {"table", offsetof(nbf_tensor, table)},
    [NBF_ORDER] = {"order", 0},
};

NBF_INLINE nbf_grid *nbf_edit_grid(nbf_tensor *t, nbf_part part) {
    return (nbf_grid *)((uint8_t *)t + nbf_parts[part].grid);
}

/* In a checked tensor, a grid that is absent is all zero. */
NBF_INLINE const nbf_grid *nbf_grid_of(const nbf_tensor *t, nbf_part part) {
    return nbf_edit_grid((nbf_tensor *)t, part);
}

/* The second level of the scales or the offsets. */
NBF_INLINE nbf_part nbf_super_part(nbf_part part) {
    return part == NBF_SCALES ? NBF_SUPER_SCALES : NBF_SUPER_OFFSETS;
}

NBF_INLINE const nbf_grid *nbf_super_of(const nbf_tensor *t, nbf_part part) {
    return nbf_grid_of(t, nbf_super_part(part));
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

NBF_INLINE int64_t nbf_vector_length(const nbf_tensor *t) { return nbf_max(1, t->vector_length); }

/* The elements that a grid has for each block. */
NBF_INLINE int64_t nbf_entry_length(const nbf_tensor *t, nbf_part part) {
    return part == NBF_TABLE ? nbf_code_count(t->type) * nbf_vector_length(t) : 1;
}

NBF_INLINE bool nbf_is_compact(const nbf_tensor *t) {
    for (nbf_part part = NBF_CODES; part <= NBF_OFFSETS; part++)
        if (nbf_part_type(t, part) != nbf_wide_type(nbf_part_type(t, part))) return true;
    return t->super_scale.type || t->super_offset.type || t->table.type;
}

#endif
