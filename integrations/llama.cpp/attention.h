/* FLASH_ATTN_EXT as a call to nibfold. */
#ifndef NBF_LLAMA_ATTENTION_H
#define NBF_LLAMA_ATTENTION_H

#include "integrations/llama.cpp/workshop.h"

bool takes_attention(const ggml_tensor *node);

compute_fn compute_attention;

#endif
