/* What slices and concats share, in tensors and in graphs. */
#ifndef NBF_SLICE_H
#define NBF_SLICE_H

#include "layout/transpose.h"

/* The indices [first, first + count) of an axis. */
typedef struct nbf_range {
    int axis;
    int64_t first, count;
} nbf_range;

/* Checks a caller's range against the shape `in`, and makes its axis non-negative. */
nbf_status nbf_resolve_range(nbf_range *range, const nbf_dims *in, nbf_error *error);

/* Lengthens `whole` by a piece, which must have its shape but for `axis`. */
nbf_status nbf_append_dims(nbf_dims *whole, const nbf_dims *piece, int axis, nbf_error *error);

/* NBF_DECLINED if a resolved range would cut a block. Of the buffers, only `order` is read. */
nbf_status nbf_check_slice(const nbf_tensor *t, nbf_range range, nbf_error *error);

/* nbf_slice. Without `views`, the result borrows whole buffers only, and points into none. */
nbf_status nbf_slice_range(const nbf_tensor *tensor, nbf_range range, bool views, nbf_tensor *out,
                           nbf_error *error);

/* A part as an array [before, along, after] of elements, where `along` counts its blocks on one
 * axis. The block of the codes is 1, or their vector. */
typedef struct nbf_section {
    int64_t before, along, after;
    int64_t block;
    int bits;
} nbf_section;

/* For any part that is present but the order. */
static inline nbf_section nbf_section_of(const nbf_tensor *t, nbf_part part, int axis) {
    nbf_section s = {.before = 1, .along = 1, .after = nbf_entry_length(t, part), .block = 1};
    s.bits = nbf_bits(nbf_part_type(t, part));
    for (int i = 0; i < t->rank; i++) {
        const int64_t vector = i == t->vector_axis ? nbf_vector_length(t) : 1;
        const int64_t block = part == NBF_CODES ? vector : nbf_grid_of(t, part)->block[i];
        *(i < axis   ? &s.before
          : i > axis ? &s.after
                     : &s.along) *= nbf_ceil_div(t->shape[i], block);
        if (i == axis) s.block = block;
    }
    return s;
}

/* Copies `count` blocks along the axis, from block `from_first` on to block `to_first` on. The two
 * sections differ only in `along`. */
void nbf_copy_section(void *to, const nbf_section *out, int64_t to_first, const void *from,
                      const nbf_section *in, int64_t from_first, int64_t count);

NBF_INLINE bool nbf_is_out_of_order(const nbf_tensor *t, int axis) {
    return t->order && t->order_axis == axis;
}

/* The index that a position of `axis` holds. */
NBF_INLINE int64_t nbf_index_at(const nbf_tensor *t, int axis, int64_t position) {
    return nbf_is_out_of_order(t, axis) ? nbf_order_at(t->order, position) : position;
}

#endif
