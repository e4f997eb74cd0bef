/* What ggml calls a back end: one for each of llama.cpp's contexts, which runs its graphs. */
#ifndef NBF_LLAMA_STREAM_H
#define NBF_LLAMA_STREAM_H

#include "integrations/llama.cpp/backend.h"

/* NULL if memory runs out. */
ggml_backend_t new_stream(ggml_backend_dev_t device);

void set_stream_threads(ggml_backend_t backend, int count);

#endif
