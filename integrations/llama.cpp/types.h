/* The types that the back end takes. */
#ifndef NBF_LLAMA_TYPES_H
#define NBF_LLAMA_TYPES_H

#include "integrations/llama.cpp/backend.h"

/* Whether nibfold and this ggml mean the same by its number. */
bool is_known(enum ggml_type type);

/* Whether a tensor is packed if it is put in one of our buffers. */
bool is_packable(const ggml_tensor *t);

/* Its bytes there, or 0 if it is not packed. A lattice type is expanded. */
size_t packed_size(const ggml_tensor *t);

/* How many times larger that makes a large tensor. */
double growth_of(enum ggml_type type);

/* F16 or BF16. */
static inline bool is_half(enum ggml_type type) {
    return ggml_blck_size(type) == 1 && ggml_type_size(type) == 2;
}

/* ggml gives an axis of length 1 any stride. One that nibfold cannot follow is -1. */
int64_t stride_in_values(const ggml_tensor *t, int axis);

#endif
