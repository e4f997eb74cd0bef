/* The types that the back end takes. */
#ifndef NBF_LLAMA_TYPES_H
#define NBF_LLAMA_TYPES_H

#include "integrations/llama.cpp/backend.h"

/* Whether nibfold and this ggml mean the same by its number. */
bool is_known(enum ggml_type type);

/* Whether a tensor is packed if it is put in one of our buffers. */
bool is_packable(const ggml_tensor *t);

/* ggml gives an axis of length 1 any stride. One that nibfold cannot follow is -1. */
int64_t stride_in_values(const ggml_tensor *t, int axis);

#endif
