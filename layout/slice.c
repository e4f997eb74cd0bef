/* Slices a tensor: find the runs of positions that hold the range, check that each part has whole
 * blocks there, and only then take them. An axis that is in order has one run. */
#include "layout/slice.h"

#include "layout/coreml_ops.h"

nbf_status nbf_resolve_range(nbf_range *range, const nbf_dims *in, nbf_error *error) {
    NBF_TRY_IN(nbf_resolve_axis(&range->axis, in->rank, "axis", error), error, "slice of %s",
               NBF_SHAPE_TEXT(in));
    const int64_t length = in->shape[range->axis];
    if (range->first >= 0 && range->count >= 1 &&
        range->count <= (nbf_is_known(length) ? length : NBF_SIZE_LIMIT) - range->first)
        return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "slice of %s: first %" PRId64 " and count %" PRId64
                    " do not give 1 or more of the %s indices of axis %d",
                    NBF_SHAPE_TEXT(in), range->first, range->count, nbf_format_length(length).text,
                    range->axis);
}

void nbf_copy_section(void *to, const nbf_section *out, int64_t to_first, const void *from,
                      const nbf_section *in, int64_t from_first, int64_t count) {
    for (int64_t i = 0; i < in->before; i++)
        nbf_copy_elements(to, (i * out->along + to_first) * in->after, from,
                          (i * in->along + from_first) * in->after, count * in->after, in->bits);
}

/* The positions [first, end). */
typedef struct run {
    int64_t first, end;
} run;

static bool holds(const nbf_tensor *t, nbf_range range, int64_t position) {
    const int64_t index = nbf_index_at(t, range.axis, position);
    return index >= range.first && index < range.first + range.count;
}

/* Steps to the next run, or from {0, 0} to the first. False at the end. */
static bool next_run(const nbf_tensor *t, nbf_range range, run *r) {
    if (!nbf_is_out_of_order(t, range.axis)) {
        if (r->end) return false;
        *r = (run){range.first, range.first + range.count};
        return true;
    }
    const int64_t length = t->shape[range.axis];
    for (r->first = r->end; r->first < length && !holds(t, range, r->first);) r->first++;
    for (r->end = r->first; r->end < length && holds(t, range, r->end);) r->end++;
    return r->first < length;
}

static nbf_status check_part(const nbf_tensor *t, nbf_part part, nbf_range range,
                             nbf_error *error) {
    const nbf_section s = nbf_section_of(t, part, range.axis);
    const int64_t length = t->shape[range.axis], last_whole_end = length / s.block * s.block;
    if (part != NBF_CODES && s.along == 1) return NBF_OK;
    for (run r = {0}; next_run(t, range, &r);) {
        if (r.first % s.block == 0 && (r.end % s.block == 0 || r.end > last_whole_end)) continue;
        const int64_t cut = r.first % s.block ? r.first : r.end, start = cut / s.block * s.block;
        return NBF_FAIL(error, NBF_DECLINED,
                        "%s: the slice [%" PRId64 ", %" PRId64 ") of axis %d%s would cut the %s "
                        "[%" PRId64 ", %" PRId64 ") at %" PRId64,
                        nbf_parts[part].name, range.first, range.first + range.count, range.axis,
                        nbf_is_out_of_order(t, range.axis) ? ", which is stored out of order," : "",
                        part == NBF_CODES ? "vector" : "block", start,
                        nbf_min(start + s.block, length), cut);
    }
    return NBF_OK;
}

nbf_status nbf_check_slice(const nbf_tensor *t, nbf_range range, nbf_error *error) {
    for (nbf_part part = NBF_CODES; part < NBF_ORDER; part++)
        if (nbf_part_type(t, part)) NBF_TRY(check_part(t, part, range, error));
    return NBF_OK;
}

/* Where a part of the slice lies in the source's buffer as a stream of its own, or NULL. It may end
 * within a byte only where the source does, or its padding would not be zero. */
static const void *view_of(const void *data, const nbf_section *in, const nbf_section *out, run r) {
    const int64_t first = r.first / in->block, end = nbf_ceil_div(r.end, in->block);
    const int64_t bits = in->after * in->bits;
    if (in->before > 1 || end - first < out->along) return NULL;
    if (first * bits % 8 || (end * bits % 8 && end < in->along)) return NULL;
    return (const uint8_t *)data + first * bits / 8;
}

static nbf_status take_part(nbf_tensor *t, const nbf_tensor *source, nbf_part part, nbf_range range,
                            bool views, nbf_error *error) {
    const nbf_section in = nbf_section_of(source, part, range.axis),
                      out = nbf_section_of(t, part, range.axis);
    if (in.along == out.along) return NBF_OK;
    const void *from = nbf_part_data(source, part), **data = nbf_edit_data(t, part);
    run r = {0};
    next_run(source, range, &r);
    *data = views ? view_of(from, &in, &out, r) : NULL;
    if (*data) return NBF_OK;

    void *to = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_part_bytes(t, part), &to, error));
    *data = to;
    int64_t taken = 0;
    do {
        const int64_t count = nbf_ceil_div(r.end - r.first, in.block);
        nbf_copy_section(to, &out, taken, from, &in, r.first / in.block, count);
        taken += count;
    } while (next_run(source, range, &r));
    return NBF_OK;
}

static bool stays_shuffled(const nbf_tensor *source, nbf_range range) {
    for (int64_t position = 0, next = range.first; position < source->shape[range.axis]; position++)
        if (holds(source, range, position) && nbf_order_at(source->order, position) != next++)
            return true;
    return false;
}

static nbf_status take_order(nbf_tensor *t, const nbf_tensor *source, nbf_range range,
                             nbf_error *error) {
    const int64_t length = source->shape[range.axis];
    if (!nbf_is_out_of_order(source, range.axis) || range.count == length) return NBF_OK;
    if (!stays_shuffled(source, range)) {
        t->order = NULL;
        t->order_axis = 0;
        return NBF_OK;
    }
    void *order = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_part_bytes(t, NBF_ORDER), &order, error));
    t->order = order;
    for (int64_t position = 0, taken = 0; position < length; position++)
        if (holds(source, range, position))
            nbf_set_bits(order, taken++, 32,
                         (uint32_t)(nbf_order_at(source->order, position) - range.first));
    return NBF_OK;
}

static nbf_status slice(nbf_tensor *t, nbf_range range, bool views, nbf_error *error) {
    const nbf_tensor source = *t;
    const nbf_dims dims = nbf_dims_of(t);
    NBF_TRY(nbf_resolve_range(&range, &dims, error));
    NBF_TRY(nbf_check_slice(t, range, error));
    t->shape[range.axis] = range.count;
    NBF_TRY(nbf_tensor_settle(t, error));
    for (nbf_part part = NBF_CODES; part < NBF_ORDER; part++)
        if (nbf_part_type(t, part)) NBF_TRY(take_part(t, &source, part, range, views, error));
    NBF_TRY(take_order(t, &source, range, error));
    nbf_coreml_recheck(t);
    return NBF_OK;
}

nbf_status nbf_slice_range(const nbf_tensor *tensor, nbf_range range, bool views, nbf_tensor *out,
                           nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_tensor_accept(tensor, &t, error));
    return nbf_tensor_replace(slice(&t, range, views, error), &t, tensor, out);
}

nbf_status nbf_slice(const nbf_tensor *tensor, int axis, int64_t first, int64_t count,
                     nbf_tensor *out, nbf_error *error) {
    return nbf_slice_range(tensor, (nbf_range){axis, first, count}, true, out, error);
}
