/* Checks and reads the weights whose scales and zero points belong to groups along K. */
#include "layout/fields.h"
#include "layout/formats/schemes.h"
#include "layout/transpose.h"

#include <stdlib.h>

enum { N_AXIS = 0, K_AXIS = 1, WHOLE_AXIS = 0 /* as a block's length */ };

static int64_t zero_count(const nbf_source *s) {
    return s->offsets == NBF_ZEROS_MIDPOINT || s->one_zero ? 1 : s->f.n * s->groups;
}

static nbf_runs codes_of(const nbf_source *s) {
    return (nbf_runs){s->f.codes.data, s->f.bits, s->f.n, s->f.k, s->codes};
}

static nbf_runs zeros_of(const nbf_source *s) {
    return (nbf_runs){s->f.offsets.data, s->f.bits, s->f.n, s->groups, s->zeros};
}

static nbf_status check_fields(const nbf_buffer *b, const char *name, nbf_runs runs,
                               nbf_error *error) {
    int64_t bytes = 0;
    if (!nbf_multiply_sizes(nbf_run_count(&runs), runs.packing.run_bytes, &bytes))
        return NBF_FAIL(error, NBF_INVALID, "the size of %s overflows", name);
    return nbf_check_buffer(b, name, bytes, error);
}

static nbf_status check_offsets(const nbf_source *s, nbf_error *error) {
    const nbf_buffer *b = &s->f.offsets;
    const int64_t count = zero_count(s);
    switch (s->offsets) {
    case NBF_ZEROS_MIDPOINT: return NBF_OK;
    case NBF_ZEROS_SIGNED_BYTES: return nbf_check_buffer(b, "offsets", count, error);
    case NBF_ZEROS_FLOAT:
    case NBF_BIASES_FLOAT: return nbf_check_floats(b, "offsets", count, error);
    case NBF_ZEROS_PACKED:
    case NBF_ZEROS_PACKED_LESS_ONE: break;
    }
    if (b->data && b->type && b->type != NBF_U8)
        return NBF_FAIL(error, NBF_INVALID, "offsets must be packed fields, not of type %d",
                        (int)b->type);
    return check_fields(b, "offsets", zeros_of(s), error);
}

nbf_status nbf_check_grouped(const nbf_source *s, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    if (f->table.data) return NBF_FAIL(error, NBF_INVALID, "the scheme takes no table");
    NBF_TRY(check_fields(&f->codes, "codes", codes_of(s), error));
    NBF_TRY(nbf_check_floats(&f->scales, "scales", s->one_scale ? 1 : f->n * s->groups, error));
    NBF_TRY(check_offsets(s, error));
    const bool padded_to_blocks = f->groups.bytes == 4 * (size_t)(s->groups * f->block);
    if (!f->groups.data || padded_to_blocks) return NBF_OK;
    return nbf_check_buffer(&f->groups, "groups", 4 * f->k, error);
}

static nbf_status read_codes(const nbf_source *s, nbf_tensor *t, nbf_error *error) {
    const nbf_runs runs = codes_of(s);
    t->data = runs.data;
    if (!t->order && nbf_runs_are_stream(&runs)) return NBF_OK;
    void *codes = NULL;
    NBF_TRY(nbf_tensor_allocate(t, t->bytes, &codes, error));
    t->data = codes;
    return nbf_read_runs(&runs, t->order, codes, runs.bits, error);
}

static nbf_grid grid_of_groups(const nbf_source *s, nbf_type type, const void *data) {
    return (nbf_grid){.type = type, .block = {[N_AXIS] = 1, [K_AXIS] = s->f.block}, .data = data};
}

static nbf_grid grid_of_one(nbf_type type, const void *data) {
    return (nbf_grid){.type = type, .block = {WHOLE_AXIS, WHOLE_AXIS}, .data = data};
}

static nbf_status read_scales(const nbf_source *s, nbf_tensor *t, nbf_error *error) {
    const nbf_buffer *b = &s->f.scales;
    t->scale = s->one_scale ? grid_of_one(b->type, b->data) : grid_of_groups(s, b->type, b->data);
    if (!s->mirrored_scales) return NBF_OK;
    void *scales = NULL;
    NBF_TRY(nbf_tensor_allocate(t, b->bytes, &scales, error));
    nbf_transpose(scales, b->data, &(nbf_move){{2, {s->groups, s->f.n}}, {1, 0}},
                  nbf_bits(b->type));
    t->scale.data = scales;
    return NBF_OK;
}

/* Writes `count` zero points, a byte each. Their sums wrap within a field. */
static nbf_status unpack_zeros(const nbf_source *s, uint8_t *zeros, int64_t count,
                               nbf_error *error) {
    const int midpoint = 1 << (s->f.bits - 1), mask = 2 * midpoint - 1;
    const nbf_runs runs = zeros_of(s);
    int addend = midpoint;
    if (s->offsets == NBF_ZEROS_SIGNED_BYTES) {
        memcpy(zeros, runs.data, (size_t)count);
    } else if (s->offsets != NBF_ZEROS_MIDPOINT) {
        NBF_TRY(nbf_read_runs(&runs, NULL, zeros, 8, error));
        addend = s->offsets == NBF_ZEROS_PACKED_LESS_ONE ? 1 : 0;
    }
    for (int64_t i = 0; i < count; i++) zeros[i] = (uint8_t)((zeros[i] + addend) & mask);
    return NBF_OK;
}

/* Zero points that are all alike become one, which packing can drop. */
static nbf_status store_zeros(const nbf_source *s, const uint8_t *zeros, int64_t count,
                              nbf_tensor *t, nbf_error *error) {
    const bool alike = memcmp(zeros, zeros + 1, (size_t)count - 1) == 0;
    if (alike) count = 1;
    void *stream = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_stream_bytes(t->type, count), &stream, error));
    nbf_pack_fields(stream, 0, zeros, count, nbf_bits(t->type));
    t->offset = alike ? grid_of_one(t->type, stream) : grid_of_groups(s, t->type, stream);
    return NBF_OK;
}

static nbf_status read_offsets(const nbf_source *s, nbf_tensor *t, nbf_error *error) {
    t->offset_kind = s->offsets == NBF_BIASES_FLOAT ? NBF_OFFSET_ADDED : NBF_OFFSET_SUBTRACTED;
    if (s->offsets == NBF_BIASES_FLOAT || s->offsets == NBF_ZEROS_FLOAT) {
        t->offset = grid_of_groups(s, s->f.offsets.type, s->f.offsets.data);
        return NBF_OK;
    }
    const int64_t count = zero_count(s);
    uint8_t *zeros = calloc((size_t)count, 1);
    if (!zeros) return nbf_no_memory((size_t)count, error);
    nbf_status status = unpack_zeros(s, zeros, count, error);
    if (status == NBF_OK) status = store_zeros(s, zeros, count, t, error);
    free(zeros);
    return status;
}

/* Sorts K by group, stably. `*even` is whether that leaves whole blocks; `filled` is zeroed. */
static nbf_status sort_by_group(const nbf_source *s, int32_t *order, int64_t *filled, bool *even,
                                nbf_error *error) {
    *even = true;
    for (int64_t k = 0; k < s->f.k; k++) {
        const int64_t group = nbf_order_at(s->f.groups.data, k);
        if (group < 0 || group >= s->groups)
            return NBF_FAIL(error, NBF_INVALID,
                            "g_idx[%" PRId64 "] = %" PRId64 " is not in [0, %" PRId64 ")", k, group,
                            s->groups);
        const int64_t position = group * s->f.block + filled[group]++;
        *even = *even && filled[group] <= s->f.block && position < s->f.k;
        if (*even) order[position] = (int32_t)k;
    }
    return NBF_OK;
}

static nbf_status read_order(const nbf_source *s, nbf_tensor *t, bool *even, nbf_error *error) {
    bool shuffled = false;
    for (int64_t k = 0; s->f.groups.data && k < s->f.k; k++)
        shuffled = shuffled || nbf_order_at(s->f.groups.data, k) != k / s->f.block;
    *even = true;
    if (!shuffled) return NBF_OK;
    void *order = NULL;
    NBF_TRY(nbf_tensor_allocate(t, 4 * (size_t)s->f.k, &order, error));
    int64_t *filled = calloc((size_t)s->groups, sizeof *filled);
    if (!filled) return nbf_no_memory((size_t)s->groups * sizeof *filled, error);
    const nbf_status status = sort_by_group(s, order, filled, even, error);
    free(filled);
    if (*even) {
        t->order = order;
        t->order_axis = K_AXIS;
    }
    return status;
}

/* For uneven groups: an entry for every weight. */
static nbf_status spread(const nbf_source *s, nbf_tensor *t, nbf_grid *grid, nbf_error *error) {
    if (grid->block[N_AXIS] == WHOLE_AXIS) return NBF_OK;
    const int bits = nbf_bits(grid->type);
    void *entries = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_stream_bytes(grid->type, s->f.n * s->f.k), &entries, error));
    for (int64_t n = 0; n < s->f.n; n++)
        for (int64_t k = 0; k < s->f.k; k++)
            nbf_set_bits(
                entries, n * s->f.k + k, bits,
                nbf_get_bits(grid->data, n * s->groups + nbf_order_at(s->f.groups.data, k), bits));
    grid->data = entries;
    grid->block[K_AXIS] = 1;
    return NBF_OK;
}

nbf_status nbf_read_grouped(const nbf_source *s, nbf_tensor *t, nbf_error *error) {
    bool even = true;
    NBF_TRY(read_order(s, t, &even, error));
    NBF_TRY(read_codes(s, t, error));
    NBF_TRY(read_scales(s, t, error));
    NBF_TRY(read_offsets(s, t, error));
    if (!even) NBF_TRY(spread(s, t, &t->scale, error));
    if (!even) NBF_TRY(spread(s, t, &t->offset, error));
    NBF_TRY(nbf_grid_settle(&t->scale, t, "scales", error));
    return nbf_grid_settle(&t->offset, t, "offsets", error);
}
