/* A back end of the CPU's device that gives some of a graph's nodes to nibfold. */
#ifndef NBF_LLAMA_STREAM_H
#define NBF_LLAMA_STREAM_H

#include "integrations/llama.cpp/backend.h"

/* Takes over `inner`, which may be NULL. ggml's functions for the CPU work on the result. */
ggml_backend_t new_stream(ggml_backend_t inner);

bool any_stream_is_open(void);

/* A back end that tests take for their reference leaves all that it can to ggml. */
void use_reference(ggml_backend_t backend, bool on);

#endif
