/* Joins tensors along an axis: check that the pieces are alike, choose each grid's block along the
 * axis, and only then copy. A seam is where one piece ends and the next begins. */
#include "layout/coreml_ops.h"
#include "layout/slice.h"

#include <stdlib.h>

typedef struct pieces {
    nbf_tensor *at; /* checked */
    size_t count;
    int axis;
} pieces;

nbf_status nbf_append_dims(nbf_dims *whole, const nbf_dims *piece, int axis, nbf_error *error) {
    bool fits = whole->rank == piece->rank;
    for (int i = 0; fits && i < whole->rank; i++)
        fits = i == axis || nbf_may_equal(whole->shape[i], piece->shape[i]);
    if (!fits)
        return NBF_FAIL(error, NBF_INVALID, "shape %s cannot follow %s along axis %d",
                        NBF_SHAPE_TEXT(piece), NBF_SHAPE_TEXT(whole), axis);
    for (int i = 0; i < whole->rank; i++) {
        const int64_t a = whole->shape[i], b = piece->shape[i];
        if (i != axis)
            whole->shape[i] = nbf_is_known(a) ? a : b;
        else
            whole->shape[i] = nbf_is_known(a) && nbf_is_known(b) ? a + b : NBF_UNKNOWN_LENGTH;
    }
    return nbf_check_dims(whole, error);
}

static const char *type_text(nbf_type type) { return type ? nbf_type_name(type) : "absent"; }

static nbf_status check_part_alike(const nbf_tensor *t, const nbf_tensor *first, nbf_part part,
                                   int axis, nbf_error *error) {
    const char *name = nbf_parts[part].name;
    if (nbf_part_type(t, part) != nbf_part_type(first, part))
        return NBF_FAIL(error, NBF_DECLINED, "%s is %s, but %s in piece 0", name,
                        type_text(nbf_part_type(t, part)), type_text(nbf_part_type(first, part)));
    for (int i = 0; part != NBF_CODES && i < t->rank; i++) {
        const int64_t block = nbf_grid_of(t, part)->block[i],
                      wanted = nbf_grid_of(first, part)->block[i];
        if (i != axis && block != wanted)
            return NBF_FAIL(error, NBF_DECLINED,
                            "%s has blocks of %" PRId64 " along axis %d, but of %" PRId64
                            " in piece 0",
                            name, block, i, wanted);
    }
    return NBF_OK;
}

static nbf_status check_alike(const nbf_tensor *t, const nbf_tensor *first, int axis,
                              nbf_error *error) {
    for (nbf_part part = NBF_CODES; part < NBF_ORDER; part++)
        NBF_TRY(check_part_alike(t, first, part, axis, error));
    if (t->offset_kind != first->offset_kind)
        return NBF_FAIL(error, NBF_DECLINED, "offset is %s, but not in piece 0",
                        t->offset_kind == NBF_OFFSET_ADDED ? "added" : "subtracted");
    if (t->vector_length != first->vector_length || t->vector_axis != first->vector_axis)
        return NBF_FAIL(
            error, NBF_DECLINED,
            "vectors are of %" PRId64 " along axis %d, but of %" PRId64 " along axis %d in piece 0",
            nbf_vector_length(t), t->vector_axis, nbf_vector_length(first), first->vector_axis);
    return NBF_OK;
}

/* Each piece may have its own order along the joined axis. Any other order must be that of all. */
static nbf_status check_order(const nbf_tensor *t, const nbf_tensor *ordered, int axis,
                              nbf_error *error) {
    const int other = ordered->order_axis;
    if (t->order && t->order_axis != other)
        return NBF_FAIL(error, NBF_DECLINED, "order is on axis %d, but on axis %d in another piece",
                        t->order_axis, other);
    for (int64_t i = 0; other != axis && i < t->shape[other]; i++)
        if (nbf_index_at(t, other, i) != nbf_index_at(ordered, other, i))
            return NBF_FAIL(error, NBF_DECLINED,
                            "order: position %" PRId64 " of axis %d holds index %" PRId64
                            ", but %" PRId64 " in another piece",
                            i, other, nbf_index_at(t, other, i), nbf_index_at(ordered, other, i));
    return NBF_OK;
}

static nbf_status choose_order(nbf_tensor *t, const pieces *p, nbf_error *error) {
    for (size_t i = 0; i < p->count && !t->order; i++) {
        t->order = p->at[i].order;
        t->order_axis = p->at[i].order_axis;
    }
    for (size_t i = 0; i < p->count && t->order; i++)
        NBF_TRY_IN(check_order(&p->at[i], t, p->axis, error), error, "piece %zu", i);
    if (nbf_is_out_of_order(t, p->axis) && t->shape[p->axis] > INT32_MAX)
        return NBF_FAIL(error, NBF_DECLINED, "order: %" PRId64 " indices do not fit int32",
                        t->shape[p->axis]);
    return NBF_OK;
}

/* Padding does not count. */
static bool same_bits(const uint8_t *a, const uint8_t *b, int64_t bits) {
    const size_t whole = (size_t)bits / 8;
    const int mask = (1 << bits % 8) - 1;
    return memcmp(a, b, whole) == 0 && (!mask || ((a[whole] ^ b[whole]) & mask) == 0);
}

static bool one_block_serves_all(const pieces *p, nbf_part part) {
    for (size_t i = 0; i < p->count; i++) {
        const nbf_section s = nbf_section_of(&p->at[i], part, p->axis);
        if (s.along > 1 || !same_bits(nbf_part_data(&p->at[i], part), nbf_part_data(p->at, part),
                                      s.before * s.after * s.bits))
            return false;
    }
    return true;
}

/* The block of a piece that has several along the axis, or else the longest that ends at every
 * seam. */
static int64_t block_for(const pieces *p, nbf_part part) {
    int64_t block = 0;
    for (size_t i = 0; i < p->count; i++) {
        const nbf_section s = nbf_section_of(&p->at[i], part, p->axis);
        if (s.along > 1) return s.block;
        if (i + 1 < p->count) block = nbf_common_divisor(block, s.block);
    }
    return block;
}

static nbf_status choose_block(nbf_tensor *t, const pieces *p, nbf_part part, nbf_error *error) {
    int64_t *chosen = &nbf_edit_grid(t, part)->block[p->axis];
    if (one_block_serves_all(p, part)) {
        *chosen = t->shape[p->axis];
        return NBF_OK;
    }
    const int64_t block = *chosen = block_for(p, part);
    assert(block > 0);
    int64_t seam = 0;
    for (size_t i = 0; i < p->count; seam += p->at[i++].shape[p->axis]) {
        const nbf_section s = nbf_section_of(&p->at[i], part, p->axis);
        if (s.along > 1 && s.block != block)
            return NBF_FAIL(error, NBF_DECLINED,
                            "piece %zu: %s has blocks of %" PRId64 " along axis %d, but of %" PRId64
                            " in an earlier piece",
                            i, nbf_parts[part].name, s.block, p->axis, block);
        if (seam % block)
            return NBF_FAIL(error, NBF_DECLINED,
                            "piece %zu: %s: its start would cut the block [%" PRId64 ", %" PRId64
                            ") of axis %d at %" PRId64,
                            i, nbf_parts[part].name, seam / block * block,
                            nbf_round_up(seam, block), p->axis, seam);
    }
    return NBF_OK;
}

/* `t` starts as piece 0, and ends as the result with buffers that are still the pieces'. */
static nbf_status describe(nbf_tensor *t, pieces *p, nbf_error *error) {
    nbf_dims whole = nbf_dims_of(t);
    NBF_TRY(nbf_resolve_axis(&p->axis, t->rank, "axis", error));
    for (size_t i = 1; i < p->count; i++) {
        const nbf_dims piece = nbf_dims_of(&p->at[i]);
        NBF_TRY_IN(nbf_append_dims(&whole, &piece, p->axis, error), error, "piece %zu", i);
    }
    t->shape[p->axis] = whole.shape[p->axis];
    for (size_t i = 1; i < p->count; i++) {
        NBF_TRY_IN(check_alike(&p->at[i], p->at, p->axis, error), error, "piece %zu", i);
        if (p->at[i].coreml_op != t->coreml_op) t->coreml_op = NBF_COREML_NONE;
    }
    NBF_TRY(choose_order(t, p, error));
    for (nbf_part part = NBF_SCALES; part < NBF_ORDER; part++)
        if (nbf_part_type(t, part)) NBF_TRY(choose_block(t, p, part, error));
    NBF_TRY(nbf_tensor_settle(t, error));
    nbf_coreml_recheck(t);
    return NBF_OK;
}

static nbf_status join_part(nbf_tensor *t, const pieces *p, nbf_part part, nbf_error *error) {
    const nbf_section out = nbf_section_of(t, part, p->axis);
    if (out.along == 1) return NBF_OK;
    void *to = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_part_bytes(t, part), &to, error));
    *nbf_edit_data(t, part) = to;
    int64_t filled = 0;
    for (const nbf_tensor *piece = p->at; piece < p->at + p->count; piece++) {
        const nbf_section in = nbf_section_of(piece, part, p->axis);
        const int64_t end = filled + nbf_ceil_div(piece->shape[p->axis], out.block);
        /* A piece with one block repeats it. */
        for (; filled < end; filled += in.along)
            nbf_copy_section(to, &out, filled, nbf_part_data(piece, part), &in, 0, in.along);
    }
    return NBF_OK;
}

static nbf_status join_orders(nbf_tensor *t, const pieces *p, nbf_error *error) {
    void *order = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_part_bytes(t, NBF_ORDER), &order, error));
    t->order = order;
    int64_t seam = 0;
    for (size_t i = 0; i < p->count; seam += p->at[i++].shape[p->axis])
        for (int64_t position = 0; position < p->at[i].shape[p->axis]; position++)
            nbf_set_bits(order, seam + position, 32,
                         (uint32_t)(seam + nbf_index_at(&p->at[i], p->axis, position)));
    return NBF_OK;
}

static nbf_status concat(nbf_tensor *t, const nbf_tensor *const *tensors, pieces *p,
                         nbf_error *error) {
    for (size_t i = 0; i < p->count; i++)
        NBF_TRY_IN(nbf_tensor_accept(tensors[i], &p->at[i], error), error, "piece %zu", i);
    *t = p->at[0];
    NBF_TRY(describe(t, p, error));
    if (p->count == 1) return NBF_OK;
    for (nbf_part part = NBF_CODES; part < NBF_ORDER; part++)
        if (nbf_part_type(t, part)) NBF_TRY(join_part(t, p, part, error));
    return nbf_is_out_of_order(t, p->axis) ? join_orders(t, p, error) : NBF_OK;
}

nbf_status nbf_concat(const nbf_tensor *const *tensors, size_t count, int axis, nbf_tensor *out,
                      nbf_error *error) {
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_require(tensors, "tensors", error));
    if (!count) return NBF_FAIL(error, NBF_INVALID, "a concat needs 1 piece or more, not 0");
    pieces p = {calloc(count, sizeof *p.at), count, axis};
    if (!p.at) return nbf_no_memory(count * sizeof *p.at, error);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    const nbf_status status = concat(&t, tensors, &p, error);
    free(p.at);
    const nbf_tensor *replaced = NULL;
    for (size_t i = 0; i < count; i++)
        if (tensors[i] == out) replaced = out;
    return nbf_tensor_replace(status, &t, replaced, out);
}
