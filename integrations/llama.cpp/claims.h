/* Which of a graph's nodes the back end asks for, and in what order it wants them. */
#ifndef NBF_LLAMA_CLAIMS_H
#define NBF_LLAMA_CLAIMS_H

#include "integrations/llama.cpp/backend.h"

/* Whether nibfold computes a node that was given to us, and not ggml. */
bool is_for_nibfold(const ggml_tensor *node);

/* As llama.cpp asks while it loads: should the op's weight be given to us? */
bool wants_weight(const ggml_tensor *op);

/* As the scheduler asks. */
bool claims(const ggml_tensor *node);

/* Whether two of nibfold's nodes can be one list of layers. */
bool share_input(const ggml_tensor *a, const ggml_tensor *b);

/* Brings together the products that can be one list. */
void gather_products(ggml_cgraph *graph);

#endif
