/* MatMulNBits, MLX, GPTQ, AWQ and compressed-tensors. All hold unsigned fields, low bits first;
 * they differ in the direction in which the fields run and in how rows are padded. */
#include <nibfold/convert.h>

#include "layout/transpose.h"

#include <stdlib.h>

/* Where field (n, i) lies. A run is a run of neighbouring fields, along i or down n. */
typedef struct packing {
    bool down_n;
    int64_t run_bits;
    bool runs_interleaved; /* word w of run l is word w * runs + l of the buffer */
    bool awq_order;
} packing;

typedef struct source {
    nbf_foreign f;
    int64_t groups;
    packing codes, zeros;
    bool mirrored_scales; /* [G, N] */
} source;

static const struct {
    const char *name;
    unsigned widths; /* a bit for each */
} schemes[] = {
    [NBF_SCHEME_MATMULNBITS] = {"MatMulNBits", 0x114},
    [NBF_SCHEME_MLX] = {"MLX", 0x17c},
    [NBF_SCHEME_GPTQ] = {"GPTQ", 0x11c},
    [NBF_SCHEME_GPTQ_V2] = {"GPTQ v2", 0x11c},
    [NBF_SCHEME_AWQ] = {"AWQ", 0x10},
    [NBF_SCHEME_COMPRESSED_TENSORS] = {"compressed-tensors", 0x114},
};

static void lay_out(source *s) {
    const nbf_foreign *f = &s->f;
    const int64_t k_words = nbf_round_up(f->k * f->bits, 32),
                  n_words = nbf_round_up(f->n * f->bits, 32);
    const bool awq = f->scheme == NBF_SCHEME_AWQ,
               gptq = f->scheme == NBF_SCHEME_GPTQ || f->scheme == NBF_SCHEME_GPTQ_V2;
    s->mirrored_scales = awq || gptq;
    s->codes = (packing){.run_bits = k_words, .runs_interleaved = gptq};
    s->zeros = (packing){.down_n = true,
                         .run_bits = n_words,
                         .runs_interleaved = !s->mirrored_scales,
                         .awq_order = awq};
    if (awq) s->codes = s->zeros;
    if (f->scheme != NBF_SCHEME_MATMULNBITS) return;
    s->codes.run_bits = s->groups * f->block * f->bits;
    s->zeros = (packing){.run_bits = nbf_round_up(s->groups * f->bits, 8)};
}

static nbf_status check_buffer(const nbf_buffer *b, const char *name, int64_t bytes,
                               nbf_error *error) {
    NBF_TRY(nbf_require(b->data, name, error));
    if (b->bytes == (size_t)bytes) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s has %zu bytes, not %" PRId64, name, b->bytes, bytes);
}

static nbf_status check_fields(const source *s, const nbf_buffer *b, const char *name, packing p,
                               int64_t length, nbf_error *error) {
    int64_t bytes = 0;
    if (!nbf_multiply_sizes(p.down_n ? length : s->f.n, p.run_bits / 8, &bytes))
        return NBF_FAIL(error, NBF_INVALID, "the size of %s overflows", name);
    return check_buffer(b, name, bytes, error);
}

static nbf_status check_floats(const source *s, const nbf_buffer *b, const char *name,
                               nbf_error *error) {
    if (!nbf_is_float(b->type))
        return NBF_FAIL(error, NBF_INVALID, "%s must be f32, f16 or bf16", name);
    return check_buffer(b, name, (int64_t)nbf_stream_bytes(b->type, s->f.n * s->groups), error);
}

static bool has_one_scale(const nbf_foreign *f) {
    return f->scheme == NBF_SCHEME_COMPRESSED_TENSORS && nbf_is_float(f->scales.type) &&
           f->scales.bytes == nbf_stream_bytes(f->scales.type, 1) && f->block >= f->k &&
           f->scales.data;
}

static nbf_status check_buffers(const source *s, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    NBF_TRY(check_fields(s, &f->codes, "codes", s->codes, f->k, error));
    if (!has_one_scale(f)) NBF_TRY(check_floats(s, &f->scales, "scales", error));
    if (f->scheme == NBF_SCHEME_MLX ||
        (f->offsets.data && nbf_is_float(f->offsets.type) && f->scheme == NBF_SCHEME_MATMULNBITS))
        NBF_TRY(check_floats(s, &f->offsets, "offsets", error));
    else if (f->offsets.data && f->offsets.type == NBF_I8 &&
             f->scheme == NBF_SCHEME_COMPRESSED_TENSORS)
        NBF_TRY(check_buffer(&f->offsets, "offsets", f->n * s->groups, error));
    else if (f->offsets.data && f->offsets.type && f->offsets.type != NBF_U8)
        return NBF_FAIL(error, NBF_INVALID, "offsets must be packed fields, not of type %d",
                        (int)f->offsets.type);
    else if (f->offsets.data || s->mirrored_scales)
        NBF_TRY(check_fields(s, &f->offsets, "offsets", s->zeros, s->groups, error));
    if (f->groups.data &&
        (f->groups.bytes % 4 || (int64_t)(f->groups.bytes / 4) != s->groups * f->block))
        NBF_TRY(check_buffer(&f->groups, "groups", 4 * f->k, error));
    return NBF_OK;
}

static nbf_status check_source(source *s, nbf_error *error) {
    nbf_foreign *f = &s->f;
    if (f->bits < 1 || f->bits > 8 || !(schemes[f->scheme].widths >> f->bits & 1))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not read %d bits", f->bits);
    NBF_TRY(nbf_check_shape(2, (int64_t[]){f->n, f->k}, error));
    if (f->block < 0 || f->block > INT32_MAX || f->k > INT32_MAX)
        return NBF_FAIL(error, NBF_INVALID,
                        "block %" PRId64 " or K %" PRId64 " is not in [0, 2^31)", f->block, f->k);
    if (f->block == 0) f->block = f->k;
    if (f->scheme == NBF_SCHEME_MATMULNBITS && (f->block < 16 || f->block & (f->block - 1)))
        return NBF_FAIL(error, NBF_INVALID, "block %" PRId64 " is not a power of two of 16 or more",
                        f->block);
    s->groups = nbf_ceil_div(f->k, f->block);
    lay_out(s);
    return check_buffers(s, error);
}

static uint32_t field_at(const source *s, const uint8_t *data, packing p, int64_t runs, int64_t n,
                         int64_t i) {
    const int bits = s->f.bits;
    const int64_t run = p.down_n ? i : n;
    int64_t place = p.down_n ? n : i;
    if (p.awq_order) place = place / 8 * 8 + place % 8 / 2 + place % 2 * 4;
    uint32_t window = 0; /* a field touches at most two bytes */
    for (int64_t first = place * bits / 8, at = first; at <= (place * bits + bits - 1) / 8; at++) {
        const int64_t byte =
            p.runs_interleaved ? (at / 4 * runs + run) * 4 + at % 4 : run * (p.run_bits / 8) + at;
        window |= (uint32_t)data[byte] << 8 * (at - first);
    }
    return window >> place * bits % 8 & ((1u << bits) - 1);
}

/* AWQ's words hold features 0, 2, 4, 6, 1, 3, 5, 7. */
static nbf_status transpose_awq(const source *s, uint8_t *codes, nbf_error *error) {
    const int64_t n = s->f.n, k = s->f.k, row = k / 2;
    uint8_t *group = malloc((size_t)(8 * row));
    if (!group) return nbf_no_memory((size_t)(8 * row), error);
    nbf_transpose_window(codes, (nbf_window){0, k}, s->f.codes.data, (nbf_window){0, n}, k, n, 4);
    for (int64_t first = 0; first < n; first += 8) {
        memcpy(group, codes + first * row, (size_t)(8 * row));
        for (int64_t i = 0; i < 8; i++)
            memcpy(codes + (first + i) * row, group + (i / 2 + i % 2 * 4) * row, (size_t)row);
    }
    free(group);
    return NBF_OK;
}

static nbf_status read_codes(const source *s, nbf_tensor *t, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    const packing p = s->codes;
    const int bits = nbf_bits(t->type);
    const bool same = bits == f->bits && !t->order, unpadded = p.run_bits == f->k * bits;
    t->data = f->codes.data;
    if (same && unpadded && !p.down_n && !p.runs_interleaved) return NBF_OK;
    void *codes = NULL;
    NBF_TRY(nbf_tensor_allocate(t, t->bytes, &codes, error));
    t->data = codes;
    if (same && p.awq_order && f->n % 8 == 0 && f->k % 2 == 0)
        return transpose_awq(s, codes, error);
    if (same && unpadded && p.runs_interleaved) {
        nbf_transpose(codes, f->codes.data, &(nbf_move){{2, {p.run_bits / 32, f->n}}, {1, 0}}, 32);
        return NBF_OK;
    }
    const bool rows_whole = same && !p.down_n && !p.runs_interleaved;
    for (int64_t n = 0; n < f->n; n++) {
        if (rows_whole)
            nbf_copy_elements(codes, n * f->k, f->codes.data, n * p.run_bits / bits, f->k, bits);
        for (int64_t k = 0; !rows_whole && k < f->k; k++)
            nbf_set_bits(codes, n * f->k + k, bits,
                         field_at(s, f->codes.data, p, p.down_n ? f->k : f->n, n,
                                  t->order ? nbf_order_at(t->order, k) : k));
    }
    return NBF_OK;
}

static nbf_status read_scales(const source *s, nbf_tensor *t, nbf_error *error) {
    const nbf_buffer *b = &s->f.scales;
    t->scale =
        (nbf_grid){.type = b->type, .block = {!has_one_scale(&s->f), s->f.block}, .data = b->data};
    if (!s->mirrored_scales) return NBF_OK;
    void *scales = NULL;
    NBF_TRY(nbf_tensor_allocate(t, b->bytes, &scales, error));
    nbf_transpose(scales, b->data, &(nbf_move){{2, {s->groups, s->f.n}}, {1, 0}},
                  nbf_bits(b->type));
    t->scale.data = scales;
    return NBF_OK;
}

static uint32_t zero_point(const source *s, int64_t index) {
    const nbf_foreign *f = &s->f;
    const uint32_t middle = 1u << (f->bits - 1), mask = 2 * middle - 1;
    if (!f->offsets.data) return middle;
    if (f->offsets.type == NBF_I8) return (nbf_get_bits(f->offsets.data, index, 8) + middle) & mask;
    const uint32_t field =
        field_at(s, f->offsets.data, s->zeros, s->zeros.down_n ? s->groups : f->n,
                 index / s->groups, index % s->groups);
    return (field + (f->scheme == NBF_SCHEME_GPTQ)) & mask;
}

/* Zero points that are all alike become one, which packing can drop. */
static nbf_status read_offsets(const source *s, nbf_tensor *t, nbf_error *error) {
    const nbf_buffer *b = &s->f.offsets;
    t->offset_kind = s->f.scheme == NBF_SCHEME_MLX ? NBF_OFFSET_ADDED : NBF_OFFSET_SUBTRACTED;
    t->offset = (nbf_grid){.type = b->type, .block = {1, s->f.block}, .data = b->data};
    if (b->data && nbf_is_float(b->type)) return NBF_OK;
    const int64_t count = b->data ? s->f.n * s->groups : 1;
    void *zeros = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_stream_bytes(t->type, count), &zeros, error));
    const uint32_t first = zero_point(s, 0);
    bool alike = true;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t zero = zero_point(s, i);
        nbf_set_bits(zeros, i, nbf_bits(t->type), zero);
        alike = alike && zero == first;
    }
    t->offset =
        (nbf_grid){.type = t->type, .block = {!alike, alike ? 0 : s->f.block}, .data = zeros};
    return NBF_OK;
}

/* Sorts K by group, stably. `*even` is whether that leaves whole blocks; `filled` is zeroed. */
static nbf_status sort_by_group(const source *s, int32_t *order, int64_t *filled, bool *even,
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

static nbf_status read_order(const source *s, nbf_tensor *t, bool *even, nbf_error *error) {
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
    t->order = *even ? order : NULL;
    t->order_axis = *even;
    return status;
}

/* For uneven groups: an entry for every weight. */
static nbf_status spread(const source *s, nbf_tensor *t, nbf_grid *grid, nbf_error *error) {
    if (!grid->block[0]) return NBF_OK;
    const int bits = nbf_bits(grid->type);
    void *entries = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_stream_bytes(grid->type, s->f.n * s->f.k), &entries, error));
    for (int64_t n = 0; n < s->f.n; n++)
        for (int64_t k = 0; k < s->f.k; k++)
            nbf_set_bits(
                entries, n * s->f.k + k, bits,
                nbf_get_bits(grid->data, n * s->groups + nbf_order_at(s->f.groups.data, k), bits));
    grid->data = entries;
    grid->block[1] = 1;
    return NBF_OK;
}

static nbf_status convert(const source *s, nbf_tensor *t, nbf_error *error) {
    bool even = true;
    *t = (nbf_tensor){.size = sizeof *t,
                      .type = s->f.bits <= 4 ? NBF_U4 : NBF_U8,
                      .rank = 2,
                      .shape = {s->f.n, s->f.k}};
    t->bytes = nbf_stream_bytes(t->type, nbf_tensor_count(t));
    NBF_TRY(read_order(s, t, &even, error));
    NBF_TRY(read_codes(s, t, error));
    NBF_TRY(read_scales(s, t, error));
    NBF_TRY(read_offsets(s, t, error));
    if (!even) NBF_TRY(spread(s, t, &t->scale, error));
    if (!even) NBF_TRY(spread(s, t, &t->offset, error));
    NBF_TRY(nbf_grid_settle(&t->scale, t, "scales", error));
    return nbf_grid_settle(&t->offset, t, "offsets", error);
}

static nbf_status accept(const nbf_foreign *weight, source *s, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    NBF_TRY(NBF_READ_TAGGED(&s->f, weight, "weight", error));
    if ((size_t)f->scheme >= NBF_COUNT(schemes) || !schemes[f->scheme].name)
        return NBF_FAIL(error, NBF_INVALID, "%d is not a scheme", (int)f->scheme);
    NBF_TRY_IN(check_source(s, error), error,
               "%s of %d bits, N %" PRId64 ", K %" PRId64 ", block %" PRId64,
               schemes[f->scheme].name, f->bits, f->n, f->k, f->block);
    return NBF_OK;
}

nbf_status nbf_foreign_check(const nbf_foreign *weight, nbf_error *error) {
    source s;
    return accept(weight, &s, error);
}

nbf_status nbf_import(const nbf_foreign *weight, nbf_tensor *out, nbf_error *error) {
    source s;
    nbf_tensor t;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(accept(weight, &s, error));
    return nbf_tensor_finish(convert(&s, &t, error), &t, out, error);
}
