/* Reading the values of weights, and the codes of one feature. */
#include "kernels/weights/tray.h"

#include "layout/transpose.h"

/* The feature's word in the chunk's first line. */
static uint8_t *words_of(const nbf_weights *w, int64_t n, int64_t chunk) {
    return (uint8_t *)nbf_panel_start(w, NBF_CODES, n / NBF_PANEL) +
           chunk * nbf_bits(w->tensor.type) * NBF_LINE + n % NBF_PANEL * 4;
}

void nbf_write_chunk(const nbf_weights *w, int64_t n, int64_t chunk,
                     const uint8_t codes[NBF_CHUNK]) {
    const int bits = nbf_bits(w->tensor.type), mask = nbf_code_count(w->tensor.type) - 1;
    const uint8_t flip = nbf_field_flip(&w->tensor);
    uint8_t *words = words_of(w, n, chunk);
    for (int j = 0; j < 4; j++) {
        uint64_t stream = 0;
        for (int field = 0; field < 8; field++)
            stream |= (uint64_t)((codes[4 * field + j] ^ flip) & mask) << bits * field;
        for (int line = 0; line < bits; line++, stream >>= 8)
            words[line * NBF_LINE + j] = (uint8_t)stream;
    }
}

void nbf_read_chunk(const nbf_weights *w, int64_t n, int64_t chunk, uint8_t codes[NBF_CHUNK]) {
    const int bits = nbf_bits(w->tensor.type), mask = nbf_code_count(w->tensor.type) - 1;
    const uint8_t flip = nbf_field_flip(&w->tensor), *words = words_of(w, n, chunk);
    for (int j = 0; j < 4; j++) {
        uint64_t stream = 0;
        for (int line = 0; line < bits; line++)
            stream |= (uint64_t)words[line * NBF_LINE + j] << 8 * line;
        for (int field = 0; field < 8; field++, stream >>= bits)
            codes[4 * field + j] = (uint8_t)(((uint8_t)stream & mask) ^ flip);
    }
}

static void read_floats(const nbf_weights *w, int64_t n, int64_t first, int64_t count, float *out) {
    uint8_t gathered[NBF_PIECE * sizeof(float)];
    nbf_transpose_window(gathered, (nbf_window){0, count},
                         nbf_panel_start(w, NBF_CODES, n / NBF_PANEL),
                         (nbf_window){first * NBF_PANEL + n % NBF_PANEL, NBF_PANEL}, count, 1,
                         nbf_bits(w->tensor.type));
    nbf_widen(out, w->tensor.type, gathered, 0, count);
}

static void read_fields(const nbf_weights *w, int64_t n, int64_t first, int64_t count, float *out) {
    const nbf_tensor *t = &w->tensor;
    const float *fixed = nbf_traits_of(t->type)->table;
    const int64_t tables = t->table.type ? nbf_grid_row_start(&t->table, t, n) : 0;
    uint8_t codes[NBF_CHUNK];
    for (int64_t k = first; k < first + count; k++) {
        if (k == first || k % NBF_CHUNK == 0) nbf_read_chunk(w, n, k / NBF_CHUNK, codes);
        const uint8_t code = codes[k % NBF_CHUNK];
        if (t->table.type)
            *out++ = nbf_get(NBF_F32, t->table.data,
                             (tables + k / t->table.block[1]) * nbf_code_count(t->type) + code);
        else
            *out++ = fixed ? fixed[code] : (float)nbf_integer_of(t->type, code);
    }
}

static void read_interleaved(const nbf_weights *w, int64_t n, int64_t first, int64_t count,
                             float *out) {
    const nbf_tensor *t = &w->tensor;
    (nbf_lies_as_floats(t) ? read_floats : read_fields)(w, n, first, count, out);
    const int64_t block = t->scale.block[1], end = first + count;
    for (int64_t k = first; t->scale.type && k < end;) {
        const float scale = nbf_parameter(w, NBF_SCALES, n, k);
        const float offset = nbf_parameter(w, NBF_OFFSETS, n, k);
        for (const int64_t stop = nbf_min(end, (k / block + 1) * block); k < stop; k++, out++)
            *out = t->offset_kind == NBF_OFFSET_ADDED ? scale * *out + offset
                                                      : scale * (*out - offset);
    }
}

NBF_NOINLINE static void read_in_place(const nbf_weights *w, int64_t n, int64_t first,
                                       int64_t count, float *out) {
    _Static_assert(NBF_TRAY_LENGTH % NBF_PIECE == 0, "a piece lies within a stretch");
    nbf_tray tray;
    nbf_open_tray(&tray, w);
    nbf_fill_tray(&tray, 0, w, n, 1, first - first % NBF_TRAY_LENGTH, nbf_pack_gguf_panel);
    read_interleaved(&tray.weights, 0, first % NBF_TRAY_LENGTH, count, out);
}

void nbf_weights_read_piece(const nbf_weights *w, int64_t n, int64_t first, int64_t count,
                            float *out) {
    if (w->blocks)
        read_in_place(w, n, first, count, out);
    else if (w->interleaved && !w->in_place)
        read_interleaved(w, n, first, count, out);
    else if (w->k_axis == 1)
        nbf_read_piece(&w->tensor, n, first, count, out);
    else
        for (int64_t i = 0; i < count; i++) nbf_read_piece(&w->tensor, first + i, n, 1, &out[i]);
}

NBF_NOINLINE static void read_row(const nbf_weights *w, int64_t position, nbf_type type, void *out,
                                  int64_t start) {
    for (int64_t first = 0; first < w->k; first += NBF_PIECE) {
        const int64_t count = nbf_min(NBF_PIECE, w->k - first);
        float values[NBF_PIECE];
        nbf_weights_read_piece(w, position, first, count, values);
        nbf_write_piece(out, type, start, nbf_k_order(w), first, count, values);
    }
}

nbf_status nbf_weights_read_rows(const nbf_weights *weights, int64_t first, int64_t count,
                                 nbf_type type, void *out, size_t bytes, nbf_error *error) {
    NBF_TRY(nbf_require(weights, "weights", error));
    NBF_TRY(nbf_check_rows(weights, first, count, error));
    NBF_TRY(nbf_check_float_output(type, count * weights->k, out, bytes, error));
    const void *order = nbf_n_order(weights);
    first += weights->first;
    const nbf_float_mode host = nbf_float_mode_enter();
    for (int64_t at = order ? 0 : first; at < (order ? weights->n : first + count); at++) {
        const int64_t row = (order ? nbf_order_at(order, at) : at) - first;
        if (row >= 0 && row < count) read_row(weights, at, type, out, row * weights->k);
    }
    nbf_float_mode_leave(host);
    return NBF_OK;
}
