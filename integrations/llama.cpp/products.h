/* ggml's nodes on weights, packed or in place, as calls to nibfold. */
#ifndef NBF_LLAMA_PRODUCTS_H
#define NBF_LLAMA_PRODUCTS_H

#include "integrations/llama.cpp/workshop.h"

/* A lookup of rows, or products that share their input. */
compute_fn compute_on_weights;

#endif
