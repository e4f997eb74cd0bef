/* The definition of a tensor's values. */
#include "layout/fields.h"
#include "layout/tensor.h"

typedef enum operation { SUBTRACT, MULTIPLY, ADD } operation;

NBF_INLINE float apply(const operation op, float value, float parameter) {
    return op == SUBTRACT ? value - parameter : op == ADD ? value + parameter : value * parameter;
}

/* Combines each value of a piece with the entry of `grid` that covers it. */
NBF_INLINE void apply_grid(const operation op, const nbf_grid *grid, const nbf_tensor *t,
                           int64_t row, int64_t first, int64_t count, float *values) {
    const int64_t block = grid->block[t->rank - 1];
    const int64_t blocks = (first + count - 1) / block - first / block + 1;
    float parameters[NBF_PIECE];
    nbf_widen(parameters, grid->type, grid->data, nbf_grid_row_start(grid, t, row) + first / block,
              blocks);
    if (block == 1) {
        for (int64_t i = 0; i < count; i++) values[i] = apply(op, values[i], parameters[i]);
        return;
    }
    for (int64_t b = 0, i = 0, end = block - first % block; b < blocks; b++, end += block)
        for (const int64_t stop = nbf_min(end, count); i < stop; i++)
            // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it forgets that i < count
            values[i] = apply(op, values[i], parameters[b]);
}

/* The same for the scales or the offsets, which may have a second level. */
NBF_INLINE void apply_part(const operation op, const nbf_tensor *t, nbf_part part, int64_t row,
                           int64_t first, int64_t count, float *values) {
    if (!nbf_super_of(t, part)->type) {
        apply_grid(op, nbf_grid_of(t, part), t, row, first, count, values);
        return;
    }
    float parameters[NBF_PIECE];
    for (int64_t i = 0; i < count; i++) parameters[i] = 1;
    apply_grid(MULTIPLY, nbf_grid_of(t, part), t, row, first, count, parameters);
    apply_grid(MULTIPLY, nbf_super_of(t, part), t, row, first, count, parameters);
    for (int64_t i = 0; i < count; i++) values[i] = apply(op, values[i], parameters[i]);
}

static void look_up_scalars(const nbf_tensor *t, int64_t row, int64_t first, int64_t count,
                            float *out) {
    const int64_t block = t->table.block[t->rank - 1], codes = nbf_code_count(t->type);
    int64_t place = nbf_grid_row_start(&t->table, t, row) + first / block;
    uint8_t fields[NBF_PIECE];
    nbf_unpack_fields(fields, t->data, row * nbf_row_length(t) + first, count, nbf_bits(t->type));
    for (int64_t i = 0, end = block - first % block; i < count; end += block, place++) {
        float table[256];
        nbf_widen(table, t->table.type, t->table.data, place * codes, codes);
        for (const int64_t stop = nbf_min(end, count); i < stop; i++) out[i] = table[fields[i]];
    }
}

static void look_up_vectors(const nbf_tensor *t, int64_t row, int64_t first, int64_t count,
                            float *out) {
    const int64_t length = t->vector_length, block = t->table.block[t->rank - 1];
    const int64_t stride = nbf_product(t->shape + t->vector_axis + 1, t->rank - t->vector_axis - 1);
    const int64_t tables = nbf_grid_row_start(&t->table, t, row);
    for (int64_t i = 0; i < count; i++) {
        const int64_t at = row * nbf_row_length(t) + first + i, along = at / stride;
        const int64_t code =
            nbf_get_bits(t->data, along / length * stride + at % stride, nbf_bits(t->type));
        const int64_t entry = (tables + (first + i) / block) * nbf_code_count(t->type) + code;
        out[i] = nbf_get(t->table.type, t->table.data, entry * length + along % length);
    }
}

void nbf_read_piece(const nbf_tensor *t, int64_t row, int64_t first, int64_t count, float *out) {
    if (t->table.type)
        (t->vector_length ? look_up_vectors : look_up_scalars)(t, row, first, count, out);
    else
        nbf_widen(out, t->type, t->data, row * nbf_row_length(t) + first, count);
    if (t->offset_kind == NBF_OFFSET_SUBTRACTED)
        apply_part(SUBTRACT, t, NBF_OFFSETS, row, first, count, out);
    if (t->scale.type) apply_part(MULTIPLY, t, NBF_SCALES, row, first, count, out);
    if (t->offset_kind == NBF_OFFSET_ADDED) apply_part(ADD, t, NBF_OFFSETS, row, first, count, out);
}

void nbf_write_piece(void *out, nbf_type type, int64_t start, const void *order, int64_t first,
                     int64_t count, const float *values) {
    if (!order) nbf_narrow(out, type, start + first, values, count);
    for (int64_t i = 0; order && i < count; i++)
        nbf_narrow(out, type, start + nbf_order_at(order, first + i), &values[i], 1);
}

/* Where a stored row belongs, if an axis other than the last is out of order. */
static int64_t logical_row(const nbf_tensor *t, int64_t row) {
    if (!t->order || t->order_axis == t->rank - 1) return row;
    const int axis = t->order_axis;
    const int64_t stride = nbf_product(t->shape + axis + 1, t->rank - axis - 2);
    const int64_t position = row / stride % t->shape[axis];
    return row + (nbf_order_at(t->order, position) - position) * stride;
}

NBF_NOINLINE void nbf_dequantize_checked(const nbf_tensor *t, nbf_type type, void *out) {
    const int64_t length = nbf_row_length(t), rows = nbf_tensor_count(t) / length;
    const void *order = t->order_axis == t->rank - 1 ? t->order : NULL;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t start = logical_row(t, row) * length;
        for (int64_t first = 0; first < length; first += NBF_PIECE) {
            const int64_t count = nbf_min(NBF_PIECE, length - first);
            float values[NBF_PIECE];
            nbf_read_piece(t, row, first, count, values);
            nbf_write_piece(out, type, start, order, first, count, values);
        }
    }
}

nbf_status nbf_check_float_output(nbf_type type, int64_t count, const void *out, size_t bytes,
                                  nbf_error *error) {
    if (!nbf_is_float(type))
        return NBF_FAIL(error, NBF_INVALID, "output type %d is not f32, f16 or bf16", (int)type);
    NBF_TRY(nbf_require(out, "out", error));
    if (bytes < nbf_stream_bytes(type, count))
        return NBF_FAIL(error, NBF_INVALID, "out has %zu bytes, but %" PRId64 " %s values take %zu",
                        bytes, count, nbf_type_name(type), nbf_stream_bytes(type, count));
    return NBF_OK;
}

nbf_status nbf_dequantize(const nbf_tensor *tensor, nbf_type type, void *out, size_t bytes,
                          nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(nbf_tensor_accept(tensor, &t, error));
    NBF_TRY(nbf_check_float_output(type, nbf_tensor_count(&t), out, bytes, error));
    const nbf_float_mode host = nbf_float_mode_enter();
    nbf_dequantize_checked(&t, type, out);
    nbf_float_mode_leave(host);
    return NBF_OK;
}
