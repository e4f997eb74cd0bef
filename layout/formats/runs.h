/* Reads matrices of unsigned fields as other projects pack them. All put low bits first; they
 * differ in the direction in which the fields run and in how those runs lie. */
#ifndef NBF_FORMATS_RUNS_H
#define NBF_FORMATS_RUNS_H

#include "layout/elements.h"

/* How a 32-bit word holds its fields. */
typedef enum nbf_word_packing {
    NBF_WORD_STREAM,       /* in order, and a field may cross into the next word */
    NBF_WORD_WHOLE_FIELDS, /* in order, as many as fit; the top bits are unused */
    NBF_WORD_AWQ_ORDER     /* fields 0, 2, 4, 6, 1, 3, 5, 7 */
} nbf_word_packing;

/* A run is a row of the matrix or, with `down_columns`, a column. */
typedef struct nbf_packing {
    bool down_columns;
    int64_t run_bytes;
    bool interleaved; /* word w of run r is word w * runs + r of the buffer */
    nbf_word_packing words;
} nbf_packing;

typedef struct nbf_runs {
    const uint8_t *data;
    int bits;
    int64_t rows, columns;
    nbf_packing packing;
} nbf_runs;

NBF_INLINE int64_t nbf_run_count(const nbf_runs *m) {
    return m->packing.down_columns ? m->columns : m->rows;
}

/* Of a run that is padded to whole words. */
NBF_INLINE int64_t nbf_word_bytes(int64_t fields, int bits) {
    return 4 * nbf_ceil_div(fields * bits, 32);
}

/* Whether the buffer is the row-major stream already. */
bool nbf_runs_are_stream(const nbf_runs *m);

/* Writes the row-major stream, with fields of `bits` bits. Unless `order` is NULL, column i of the
 * stream is column order[i]; runs that are both columns and interleaved cannot have one. */
nbf_status nbf_read_runs(const nbf_runs *m, const void *order, void *stream, int bits,
                         nbf_error *error);

#endif
