/* ggml's structs change more often than any of its version numbers, and forks change them too. So
 * its own functions are given structs of ours, and must find each member where we would put it. */
#ifndef NBF_LLAMA_GGML_IDENTIFY_H
#define NBF_LLAMA_GGML_IDENTIFY_H

#include "integrations/llama.cpp/ggml/host.h"

/* Sets `ggml`, and changes nothing of ggml's. Returns what is not as we know it, or NULL. */
const char *identify(ggml_backend_dev_t cpu);

#endif
