/* The formats of nbf_scheme. Most families only say how their buffers lie, for grouped.c to read.
 */
#ifndef NBF_FORMATS_SCHEMES_H
#define NBF_FORMATS_SCHEMES_H

#include <nibfold/convert.h>

#include "layout/formats/runs.h"
#include "layout/tensor.h"

typedef enum nbf_offset_storage {
    NBF_ZEROS_MIDPOINT, /* there is no buffer */
    NBF_ZEROS_PACKED,
    NBF_ZEROS_PACKED_LESS_ONE,
    NBF_ZEROS_SIGNED_BYTES, /* counted from the midpoint */
    NBF_ZEROS_FLOAT,
    NBF_BIASES_FLOAT /* added */
} nbf_offset_storage;

/* A caller's weight, whose block is not 0, and how it lies. */
typedef struct nbf_source {
    nbf_foreign f;
    int64_t groups; /* in a row */
    nbf_packing codes, zeros;
    nbf_offset_storage offsets;
    bool mirrored_scales;     /* [G, N] */
    bool one_scale, one_zero; /* for the whole weight */
} nbf_source;

/* Sets of widths. */
#define NBF_WIDTH(bits) (1u << (bits))
#define NBF_WIDTHS_UP_TO(bits) (NBF_WIDTH((bits) + 1) - NBF_WIDTH(1))

typedef struct nbf_scheme_traits {
    const char *name;
    unsigned widths;
    unsigned widths_in_any_word; /* those that may also lie in words of 8, 16 or 64 bits */
    /* Fills in the fields after `groups`, and checks the buffers' sizes. */
    nbf_status (*check)(nbf_source *s, nbf_error *error);
    /* Completes a tensor that has its type, shape and `bytes`. */
    nbf_status (*read)(const nbf_source *s, nbf_tensor *t, nbf_error *error);
} nbf_scheme_traits;

extern const nbf_scheme_traits nbf_matmulnbits_scheme, nbf_mlx_scheme, nbf_gptq_scheme,
    nbf_gptq_v2_scheme, nbf_awq_scheme, nbf_compressed_tensors_scheme,
    nbf_compressed_tensors_padded_scheme, nbf_bitsandbytes_scheme;

nbf_status nbf_check_grouped(const nbf_source *s, nbf_error *error);
nbf_status nbf_read_grouped(const nbf_source *s, nbf_tensor *t, nbf_error *error);

static inline nbf_status nbf_check_buffer(const nbf_buffer *b, const char *name, int64_t bytes,
                                          nbf_error *error) {
    NBF_TRY(nbf_require(b->data, name, error));
    if (b->bytes == (size_t)bytes) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s has %zu bytes, not %" PRId64, name, b->bytes, bytes);
}

static inline nbf_status nbf_check_floats(const nbf_buffer *b, const char *name, int64_t count,
                                          nbf_error *error) {
    if (!nbf_is_float(b->type))
        return NBF_FAIL(error, NBF_INVALID, "%s must be f32, f16 or bf16", name);
    return nbf_check_buffer(b, name, (int64_t)nbf_stream_bytes(b->type, count), error);
}

#endif
