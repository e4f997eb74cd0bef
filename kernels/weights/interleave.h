/* Interleaving the planes that weights.h draws. `source` is the tensor as it lies, and `w` the
 * description of the result. */
#ifndef NBF_INTERLEAVE_H
#define NBF_INTERLEAVE_H

#include "kernels/weights/weights.h"
#include "layout/transpose.h"

void nbf_pack_codes(const nbf_weights *source, const nbf_weights *w, uint8_t *codes);
void nbf_pack_grid(const nbf_weights *source, const nbf_weights *w, nbf_part part,
                   uint8_t *first_panel);

enum { NBF_CODE_RUN = 512 };

/* Makes a panel's codes for `length` values of K, at most that many unless they are floats, from
 * `rows` rows of a stream. */
void nbf_pack_code_run(uint8_t *out, const void *stream, nbf_window in, int64_t rows,
                       int64_t length, const nbf_tensor *t);

/* Makes `chunks` chunks of a panel of `t` from its 16 rows of codes, a byte each. */
void nbf_pack_byte_rows(uint8_t *out, const uint8_t *rows, int64_t stride, int64_t chunks,
                        const nbf_tensor *t);

/* Makes a panel's entries, from index `place` of its plane on, of 16 rows of `count` entries each
 * that begin at index `first`. */
void nbf_interleave_entries(void *plane, int64_t place, const void *entries, int64_t first,
                            int64_t count, int bits);

/* A panel to make of GGUF's blocks. They are of the type of `to`, which takes as many as its K. */
typedef struct nbf_gguf_panel {
    const nbf_weights *to;
    int64_t panel;
    const uint8_t *blocks; /* the start of the first row */
    int64_t stride, rows;
    int64_t first; /* of K */
} nbf_gguf_panel;

typedef void nbf_gguf_packer(const nbf_gguf_panel *panel);

/* The definition, for any type. */
nbf_gguf_packer nbf_pack_gguf_panel;

#endif
