/* Checked tensors. One that has passed nbf_tensor_accept has every `bytes` set, block lengths in
 * [1, length], unused fields zero and no `storage`. */
#ifndef NBF_TENSOR_H
#define NBF_TENSOR_H

#include "layout/elements.h"
#include "layout/parts.h"

/* Checks a caller's tensor and copies its description to `out`. */
nbf_status nbf_tensor_accept(const nbf_tensor *tensor, nbf_tensor *out, nbf_error *error);

/* The same for a plain array: integers need no scale, and must have none. */
nbf_status nbf_array_accept(const nbf_tensor *array, const char *name, nbf_tensor *out,
                            nbf_error *error);

nbf_status nbf_check_rank(int rank, nbf_error *error);

/* Checks a rank and a shape. */
nbf_status nbf_check_shape(int rank, const int64_t *shape, nbf_error *error);

/* Checks a caller's axis, which may count from the end, and makes it non-negative. */
nbf_status nbf_resolve_axis(int *axis, int rank, const char *name, nbf_error *error);

/* Checks that `count` int32 values, at any alignment, are a permutation. */
nbf_status nbf_check_order(const void *order, int64_t count, nbf_error *error);

/* Checks the block lengths of a grid over `tensor` and sets them and `bytes` as above. */
nbf_status nbf_grid_settle(nbf_grid *grid, const nbf_tensor *tensor, const char *name,
                           nbf_error *error);

/* Does so for every part of a checked tensor whose lengths or blocks have changed. */
nbf_status nbf_tensor_settle(nbf_tensor *t, nbf_error *error);

/* Ends a function that makes a tensor: on success `*out` takes over `made`, and otherwise `made`
 * is released. Returns `status`. */
nbf_status nbf_tensor_finish(nbf_status status, nbf_tensor *made, nbf_tensor *out);

/* The same for a tensor made from the caller's `input`. If `out` is that very struct, the result
 * takes over the buffers that it still uses, and the others are freed. */
nbf_status nbf_tensor_replace(nbf_status status, nbf_tensor *made, const nbf_tensor *input,
                              nbf_tensor *out);

/* Allocates a buffer that `tensor` will own. Only its last byte is zeroed, which is all the
 * padding that a stream has. */
nbf_status nbf_tensor_allocate(nbf_tensor *tensor, size_t bytes, void **buffer, nbf_error *error);

/* Makes `t` an owner too of each buffer that it borrows from `owner`, so that either may be
 * released first. The two must then stay with one thread at a time. */
nbf_status nbf_tensor_share(nbf_tensor *t, const nbf_tensor *owner, nbf_error *error);

/* Gives `t` a new buffer for each part, of the size that it states; NULL for an absent part. */
nbf_status nbf_tensor_allocate_all(nbf_tensor *t, void *buffers[NBF_PARTS], nbf_error *error);

NBF_INLINE int64_t nbf_tensor_count(const nbf_tensor *t) { return nbf_product(t->shape, t->rank); }

NBF_INLINE bool nbf_is_quantized(const nbf_tensor *t) { return !nbf_is_float(t->type); }

NBF_INLINE int64_t nbf_grid_length(const nbf_grid *grid, const nbf_tensor *t, int axis) {
    return nbf_ceil_div(t->shape[axis], grid->block[axis]);
}

NBF_INLINE int64_t nbf_grid_count(const nbf_grid *grid, const nbf_tensor *t) {
    int64_t count = 1;
    for (int axis = 0; axis < t->rank; axis++) count *= nbf_grid_length(grid, t, axis);
    return count;
}

/* The elements in the codes or in a grid; 0 if it is absent. */
NBF_INLINE int64_t nbf_part_count(const nbf_tensor *t, nbf_part part) {
    if (part == NBF_CODES) return nbf_tensor_count(t) / nbf_vector_length(t);
    const nbf_grid *grid = nbf_grid_of(t, part);
    return grid->type ? nbf_grid_count(grid, t) * nbf_entry_length(t, part) : 0;
}

NBF_INLINE int64_t nbf_order_at(const void *order, int64_t position) {
    return (int32_t)nbf_get_bits(order, position, 32);
}

/* A row is a run along the last axis; a scalar has one of length 1. */
NBF_INLINE int64_t nbf_row_length(const nbf_tensor *t) {
    return t->rank ? t->shape[t->rank - 1] : 1;
}

/* The index in `grid` of the first block that `row` crosses. */
int64_t nbf_grid_row_start(const nbf_grid *grid, const nbf_tensor *t, int64_t row);

/* Dequantizes at most NBF_PIECE values of a row, from position `first` on, as they are stored:
 * `order` is not applied. Needs the default float mode. */
void nbf_read_piece(const nbf_tensor *t, int64_t row, int64_t first, int64_t count, float *out);

/* Stores such a piece in the row that begins at index `start` of `out`, following `order`, which
 * may be NULL. */
void nbf_write_piece(void *out, nbf_type type, int64_t start, const void *order, int64_t first,
                     int64_t count, const float *values);

/* nbf_dequantize without its checks, to any type that nbf_narrow can store. Needs the default float
 * mode. */
void nbf_dequantize_checked(const nbf_tensor *t, nbf_type type, void *out);

/* Whether nbf_tensor_widen keeps it quantized. */
bool nbf_widens_to_codes(const nbf_tensor *t);

/* Checks a buffer that is to receive `count` floats of `type`. */
nbf_status nbf_check_float_output(nbf_type type, int64_t count, const void *out, size_t bytes,
                                  nbf_error *error);

#endif
