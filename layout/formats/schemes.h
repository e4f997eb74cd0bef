/* The formats of nbf_scheme. Each family says how its buffers lie, and import.c reads them. */
#ifndef NBF_FORMATS_SCHEMES_H
#define NBF_FORMATS_SCHEMES_H

#include <nibfold/convert.h>

#include "layout/formats/runs.h"

typedef enum nbf_offset_form {
    NBF_ZEROS_MIDPOINT, /* there is no buffer */
    NBF_ZEROS_PACKED,
    NBF_ZEROS_PACKED_LESS_ONE,
    NBF_ZEROS_SIGNED_BYTES, /* counted from the midpoint */
    NBF_ZEROS_FLOAT,
    NBF_BIASES_FLOAT /* added */
} nbf_offset_form;

/* A caller's weight, whose block is not 0, and how it lies. */
typedef struct nbf_source {
    nbf_foreign f;
    int64_t groups; /* in a row */
    nbf_packing codes, zeros;
    nbf_offset_form offsets;
    bool mirrored_scales; /* [G, N] */
    bool one_scale;
} nbf_source;

typedef struct nbf_scheme_traits {
    const char *name;
    bool widths[9]; /* by the bits of a code */
    /* Fills in the fields after `groups`. */
    nbf_status (*lay_out)(nbf_source *s, nbf_error *error);
} nbf_scheme_traits;

extern const nbf_scheme_traits nbf_matmulnbits_scheme, nbf_mlx_scheme, nbf_gptq_scheme,
    nbf_gptq_v2_scheme, nbf_awq_scheme, nbf_compressed_tensors_scheme;

#endif
