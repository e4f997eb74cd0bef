/* Loading a model quickly, and without holding it twice. */
#ifndef NBF_LLAMA_LOAD_H
#define NBF_LLAMA_LOAD_H

#include "integrations/llama.cpp/backend.h"

/* nbf_weights_write_gguf on several threads, for bytes that are in range. Pages of `data` that are
 * a file's leave the process's resident memory as they are packed, and come back if they are read.
 */
void load_blocks(nbf_weights *weights, size_t row_bytes, size_t offset, const void *data,
                 size_t bytes);

#endif
