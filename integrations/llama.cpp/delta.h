/* GATED_DELTA_NET as a call to nibfold. */
#ifndef NBF_LLAMA_DELTA_H
#define NBF_LLAMA_DELTA_H

#include "integrations/llama.cpp/workshop.h"

bool takes_delta_net(const ggml_tensor *node);

compute_fn compute_delta_net;

#endif
