/* GGUF's keys: a quick pass when a file is opened, and all their values on request. */
#ifndef NBF_IO_GGUF_KEYS_H
#define NBF_IO_GGUF_KEYS_H

#include "io/containers/metadata.h"

/* A file's keys, and what those say that opening it needs. Absent ones are 0 or "". */
typedef struct nbf_gguf_keys {
    const uint8_t *data; /* their count, and then the keys */
    size_t bytes;
    uint64_t values; /* with the items of arrays */
    int64_t alignment;
    int64_t part, parts, tensors_in_all_parts; /* parts count from 0 */
    char architecture[32], type[32];
    bool embeds; /* its attention is not causal, or it pools its result: it makes no logits */
    bool rotates, reshapes; /* some key starts as one of the two below */
} nbf_gguf_keys;

#define NBF_ROTATION_KEYS "prism.hadamard"
#define NBF_TRUE_SHAPE_KEYS "comfy.gguf.orig_shape."

/* Passes over the keys that start at byte `at`. */
nbf_status nbf_gguf_scan_keys(const uint8_t *data, size_t bytes, size_t at, nbf_gguf_keys *keys,
                              nbf_error *error);

/* Makes an object of nbf_gguf_keys' bytes. */
nbf_status nbf_gguf_parse_keys(const uint8_t *data, size_t bytes, nbf_metadata_node *root,
                               nbf_error *error);

#endif
