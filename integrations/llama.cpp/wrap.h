/* We register no device, but change what the CPU's own answers: our buffers are offered where ggml
 * offers its repacking, and each new back end is wrapped in a stream. So a program places, counts
 * and schedules everything as it would without us. */
#ifndef NBF_LLAMA_WRAP_H
#define NBF_LLAMA_WRAP_H

#include "integrations/llama.cpp/backend.h"

/* Once, for a ggml that has been identified. */
void wrap_cpu(ggml_backend_dev_t device);

#endif
