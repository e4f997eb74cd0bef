/* The weights that the back end takes. */
#ifndef NBF_LLAMA_TYPES_H
#define NBF_LLAMA_TYPES_H

#include "integrations/llama.cpp/backend.h"

/* Once, as the library loads. */
void choose_types(void);

/* Whether a tensor is packed if it is put in one of our buffers. */
bool is_packable(const ggml_tensor *t);

#endif
