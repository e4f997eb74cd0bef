/* Sizing, describing and importing GGUF's tensors. */
#include <nibfold/convert.h>

#include "layout/fields.h"
#include "layout/formats/gguf_blocks.h"

const char *nbf_gguf_type_name(int ggml_type) {
    const nbf_gguf_type *g = nbf_find_gguf_type(ggml_type);
    return g ? g->name : NULL;
}

static nbf_status refuse(int ggml_type, nbf_error *error) {
    if (nbf_gguf_type_name(ggml_type))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not read GGUF type %s",
                        nbf_gguf_type_name(ggml_type));
    return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not know GGUF type %d", ggml_type);
}

nbf_status nbf_gguf_size(int ggml_type, int rank, const int64_t *shape, size_t *bytes,
                         nbf_error *error) {
    NBF_TRY(nbf_require(bytes, "bytes", error));
    if (rank) NBF_TRY(nbf_require(shape, "shape", error));
    const nbf_gguf_type *g = nbf_find_gguf_type(ggml_type);
    if (!g || !g->values) return refuse(ggml_type, error);
    NBF_TRY(nbf_check_shape(rank, shape, error));
    const int64_t row = rank ? shape[rank - 1] : 1;
    if (row % g->values)
        return NBF_FAIL(error, NBF_INVALID,
                        "rows of %" PRId64 " are not a multiple of the %d values in a %s block",
                        row, g->values, g->name);
    *bytes = (size_t)(nbf_product(shape, rank) / g->values * g->bytes);
    return NBF_OK;
}

/* A grid with blocks of `length` along each row. */
static nbf_grid row_grid(const nbf_tensor *t, nbf_type type, int64_t length) {
    nbf_grid grid = {.type = type};
    for (int axis = 0; type && axis < t->rank; axis++)
        grid.block[axis] = axis < t->rank - 1 ? 1 : length;
    if (type) grid.bytes = nbf_stream_bytes(type, nbf_tensor_count(t) / length);
    return grid;
}

/* The tensor, with no buffer but its table. */
static nbf_status describe(int ggml_type, int rank, const int64_t *shape, nbf_tensor *t,
                           size_t *bytes, nbf_error *error) {
    NBF_TRY(nbf_gguf_size(ggml_type, rank, shape, bytes, error));
    const nbf_gguf_type *g = nbf_find_gguf_type(ggml_type);
    if (!g->type) return refuse(ggml_type, error);
    if (rank == 0 && !nbf_is_float(g->type))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold has no scalars of type %s", g->name);
    *t = (nbf_tensor){.size = sizeof *t, .type = g->type, .rank = rank};
    for (int axis = 0; axis < rank; axis++) t->shape[axis] = shape[axis];
    t->bytes = nbf_stream_bytes(t->type, nbf_tensor_count(t));
    t->scale = row_grid(t, g->scale_type, g->block);
    t->offset = row_grid(t, g->offset_type, g->block);
    if (g->offset_type) t->offset_kind = NBF_OFFSET_ADDED;
    if (g->two_levels) t->super_scale = row_grid(t, NBF_F16, g->values);
    if (g->two_levels && g->offset_type) t->super_offset = t->super_scale;
    if (!g->table && !g->fractions) return NBF_OK;
    t->table =
        g->table ? (nbf_grid){NBF_I8, .data = g->table} : (nbf_grid){NBF_F32, .data = g->fractions};
    t->table.bytes = nbf_stream_bytes(t->table.type, nbf_code_count(t->type));
    memcpy(t->table.block, t->shape, sizeof t->shape);
    return NBF_OK;
}

nbf_status nbf_describe_gguf(int ggml_type, int rank, const int64_t *shape, nbf_tensor *out,
                             nbf_error *error) {
    nbf_tensor t;
    size_t bytes = 0;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(describe(ggml_type, rank, shape, &t, &bytes, error));
    *out = t;
    return NBF_OK;
}

static nbf_status decode(const nbf_gguf_type *g, const uint8_t *data, nbf_tensor *t,
                         nbf_error *error) {
    enum { BATCH = 1024 }; /* codes: whole blocks of any type */
    void *parts[NBF_PARTS];
    const void *table = t->table.data;
    NBF_TRY(nbf_tensor_allocate_all(t, parts, error));
    if (table) memcpy(parts[NBF_TABLE], table, t->table.bytes);
    const int64_t total = nbf_tensor_count(t);
    for (int64_t first = 0, block = 0; first < total; first += BATCH) {
        const int64_t count = nbf_min(BATCH, total - first);
        _Alignas(64) uint8_t codes[BATCH];
        for (int64_t at = 0; at < count; at += g->values, block++)
            g->decode(data + block * g->bytes, codes + at, parts, block);
        nbf_pack_fields(parts[NBF_CODES], first, codes, count, nbf_bits(t->type));
    }
    return NBF_OK;
}

nbf_status nbf_accept_gguf(int ggml_type, int rank, const int64_t *shape, const void *data,
                           size_t bytes, nbf_tensor *t, nbf_error *error) {
    size_t needed = 0;
    NBF_TRY(describe(ggml_type, rank, shape, t, &needed, error));
    NBF_TRY(nbf_require(data, "data", error));
    const nbf_gguf_type *g = nbf_find_gguf_type(ggml_type);
    if (bytes != needed)
        return NBF_FAIL(error, NBF_INVALID, "%s of shape %s takes %zu bytes, not %zu", g->name,
                        NBF_SHAPE_TEXT(t), needed, bytes);
    if (!g->decode) t->data = data;
    return NBF_OK;
}

nbf_status nbf_import_gguf(int ggml_type, int rank, const int64_t *shape, const void *data,
                           size_t bytes, nbf_tensor *out, nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_accept_gguf(ggml_type, rank, shape, data, bytes, &t, error));
    const nbf_gguf_type *g = nbf_find_gguf_type(ggml_type);
    return nbf_tensor_finish(g->decode ? decode(g, data, &t, error) : NBF_OK, &t, out);
}
