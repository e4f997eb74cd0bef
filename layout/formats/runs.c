#include "layout/formats/runs.h"

#include "layout/fields.h"
#include "layout/tensor.h"
#include "layout/transpose.h"

#include <stdlib.h>

enum {
    BATCH = 32,     /* runs that are turned together */
    WORD_SLACK = 32 /* a run is unpacked to the end of its last word */
};

static bool rows_are_unpadded(const nbf_runs *m) {
    return !m->packing.down_columns && m->packing.words == NBF_WORD_STREAM &&
           8 * m->packing.run_bytes == m->columns * m->bits;
}

bool nbf_runs_are_stream(const nbf_runs *m) {
    return rows_are_unpadded(m) && !m->packing.interleaved;
}

static int64_t awq_place(int64_t field) { return field / 2 + field % 2 * 4; }

static void unpack_awq(const uint8_t *run, int64_t length, uint8_t *fields) {
    for (int64_t first = 0; first < length; first += 8) {
        const uint32_t word = nbf_get_bits(run, first / 8, 32);
        NBF_UNROLL
        for (int i = 0; i < 8; i++) fields[first + i] = word >> 4 * awq_place(i) & 15;
    }
}

static void unpack_whole_fields(const uint8_t *run, int64_t length, int bits, uint8_t *fields) {
    const int per_word = 32 / bits;
    for (int64_t first = 0, at = 0; first < length; first += per_word, at++) {
        uint32_t word = nbf_get_bits(run, at, 32);
        for (int i = 0; i < per_word; i++, word >>= bits)
            fields[first + i] = (uint8_t)(word & ((1u << bits) - 1));
    }
}

static void unpack_run(const nbf_runs *m, const uint8_t *run, int64_t length, uint8_t *fields) {
    switch (m->packing.words) {
    case NBF_WORD_STREAM: nbf_unpack_fields(fields, run, 0, length, m->bits); break;
    case NBF_WORD_WHOLE_FIELDS: unpack_whole_fields(run, length, m->bits, fields); break;
    case NBF_WORD_AWQ_ORDER: unpack_awq(run, length, fields); break;
    }
}

/* Room for one batch. */
typedef struct workspace {
    uint8_t *words;            /* its runs, if they were interleaved */
    uint8_t *fields, *ordered; /* one run, with a byte for each field */
    uint8_t *columns;          /* its runs as a stream, if they are columns */
} workspace;

static const uint8_t *gather_words(const nbf_runs *m, int64_t first, int64_t count,
                                   uint8_t *words) {
    const int64_t length = m->packing.run_bytes / 4;
    nbf_transpose_window(words, (nbf_window){0, length}, m->data,
                         (nbf_window){first, nbf_run_count(m)}, length, count, 32);
    return words;
}

static void read_rows(const nbf_runs *m, const void *order, void *stream, int bits,
                      const workspace *w) {
    for (int64_t first = 0; first < m->rows; first += BATCH) {
        const int64_t count = nbf_min(BATCH, m->rows - first), bytes = m->packing.run_bytes;
        const uint8_t *runs = m->packing.interleaved ? gather_words(m, first, count, w->words)
                                                     : m->data + first * bytes;
        for (int64_t r = 0; r < count; r++) {
            unpack_run(m, runs + r * bytes, m->columns, w->fields);
            for (int64_t i = 0; order && i < m->columns; i++)
                w->ordered[i] = w->fields[nbf_order_at(order, i)];
            nbf_pack_fields(stream, (first + r) * m->columns, order ? w->ordered : w->fields,
                            m->columns, bits);
        }
    }
}

static void read_columns(const nbf_runs *m, const void *order, void *stream, int bits,
                         const workspace *w) {
    for (int64_t first = 0; first < m->columns; first += BATCH) {
        const int64_t count = nbf_min(BATCH, m->columns - first), bytes = m->packing.run_bytes;
        if (m->packing.interleaved) gather_words(m, first, count, w->words);
        for (int64_t r = 0; r < count; r++) {
            const int64_t column = order ? nbf_order_at(order, first + r) : first + r;
            unpack_run(m, m->packing.interleaved ? w->words + r * bytes : m->data + column * bytes,
                       m->rows, w->fields);
            nbf_pack_fields(w->columns, r * m->rows, w->fields, m->rows, bits);
        }
        nbf_transpose_window(stream, (nbf_window){first, m->columns}, w->columns,
                             (nbf_window){0, m->rows}, count, m->rows, bits);
    }
}

/* Where rows fill bytes and columns words, the nibbles turn as they lie and whole rows swap. */
static nbf_status turn_awq(const nbf_runs *m, uint8_t *stream, nbf_error *error) {
    const int64_t row = m->columns / 2;
    uint8_t *eight = malloc((size_t)(8 * row));
    if (!eight) return nbf_no_memory((size_t)(8 * row), error);
    nbf_transpose_window(stream, (nbf_window){0, m->columns}, m->data, (nbf_window){0, m->rows},
                         m->columns, m->rows, 4);
    for (int64_t first = 0; first < m->rows; first += 8) {
        memcpy(eight, stream + first * row, (size_t)(8 * row));
        for (int64_t i = 0; i < 8; i++)
            memcpy(stream + (first + i) * row, eight + awq_place(i) * row, (size_t)row);
    }
    free(eight);
    return NBF_OK;
}

static nbf_status read_in_batches(const nbf_runs *m, const void *order, void *stream, int bits,
                                  nbf_error *error) {
    const nbf_packing *p = &m->packing;
    const size_t batch = (size_t)nbf_min(BATCH, nbf_run_count(m));
    const size_t length = (size_t)(p->down_columns ? m->rows : m->columns) + WORD_SLACK;
    const size_t words = p->interleaved ? batch * (size_t)p->run_bytes : 0;
    const size_t bytes = words + 2 * length + (p->down_columns ? batch * length : 0);
    uint8_t *room = calloc(bytes, 1);
    if (!room) return nbf_no_memory(bytes, error);
    const workspace w = {room, room + words, room + words + length, room + words + 2 * length};
    (p->down_columns ? read_columns : read_rows)(m, order, stream, bits, &w);
    free(room);
    return NBF_OK;
}

nbf_status nbf_read_runs(const nbf_runs *m, const void *order, void *stream, int bits,
                         nbf_error *error) {
    const nbf_packing *p = &m->packing;
    if (order || bits != m->bits) return read_in_batches(m, order, stream, bits, error);
    if (p->words == NBF_WORD_AWQ_ORDER && m->rows % 8 == 0 && m->columns % 2 == 0)
        return turn_awq(m, stream, error);
    if (!p->interleaved || !rows_are_unpadded(m))
        return read_in_batches(m, order, stream, bits, error);
    nbf_transpose(stream, m->data, &(nbf_move){{2, {p->run_bytes / 4, m->rows}}, {1, 0}}, 32);
    return NBF_OK;
}
