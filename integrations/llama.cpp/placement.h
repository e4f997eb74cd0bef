/* Which weights are packed, which stay in place, and which go where they would without us. */
#ifndef NBF_LLAMA_PLACEMENT_H
#define NBF_LLAMA_PLACEMENT_H

#include "integrations/llama.cpp/backend.h"

/* Whether the op is only a question about where to put its source of that number. */
bool is_offered(const ggml_tensor *op, int source);

/* For an op whose first source is offered. */
bool wants_weight(const ggml_tensor *op);

/* Of any op: whether it offers ggml's own repacking a weight that is to stay in place. */
bool keeps_from_repacking(const ggml_tensor *op);

#endif
