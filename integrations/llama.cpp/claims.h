/* Which of a graph's nodes use weights that we multiply, and in what order they should run. */
#ifndef NBF_LLAMA_CLAIMS_H
#define NBF_LLAMA_CLAIMS_H

#include "integrations/llama.cpp/backend.h"

/* Of a product or a lookup: whether it could, if its first source were packed. */
bool nibfold_can_multiply(const ggml_tensor *node);

/* Of any node. */
bool runs_on_packed(const ggml_tensor *node);
bool runs_in_place(const ggml_tensor *node);

/* Whether it runs in place, or would with more rows. */
bool lies_in_place(const ggml_tensor *node);

/* Whether two such nodes can be one list of layers. */
bool share_input(const ggml_tensor *a, const ggml_tensor *b);

/* Brings together the products that can be one list. */
void gather_products(ggml_cgraph *graph);

#endif
