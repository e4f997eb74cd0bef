/* ggml's nodes as calls to nibfold. */
#ifndef NBF_LLAMA_PRODUCTS_H
#define NBF_LLAMA_PRODUCTS_H

#include "integrations/llama.cpp/backend.h"

/* Computes a lookup of rows, or products that share their input. `args` has the threads and the
 * workspace, which grows as needed and is the caller's to free. */
nbf_status compute_nodes(ggml_tensor *const *nodes, size_t count, nbf_matmul_args *args,
                         nbf_error *error);

#endif
