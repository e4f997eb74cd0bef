/* ggml's CPU back end, as it was before we wrapped it. A build that loads it as a module exports
 * none of its functions by name. */
#ifndef NBF_LLAMA_CPU_H
#define NBF_LLAMA_CPU_H

#include "integrations/llama.cpp/backend.h"

/* ggml's ggml_backend_feature. */
typedef struct feature {
    const char *name, *value;
} feature;

typedef struct original_cpu {
    ggml_backend_dev_t device;
    ggml_backend_reg_t reg;
    ggml_backend_t (*init_backend)(ggml_backend_dev_t device, const char *params);
    bool (*supports_op)(ggml_backend_dev_t device, const ggml_tensor *op);
    bool (*supports_buft)(ggml_backend_dev_t device, ggml_backend_buffer_type_t type);
    void *(*find)(ggml_backend_reg_t reg, const char *name);
    ggml_backend_buffer_type_t *own_types; /* for the weights that it repacks; then NULL */
    void (*use_reference)(ggml_backend_t backend, bool on);
    bool (*is_numa)(void);
    const feature *features; /* to one with no name; NULL if it does not say */
} original_cpu;

extern original_cpu cpu;

/* Once. */
void remember_cpu(ggml_backend_dev_t device);

/* Whether it was built for the instructions of that name, or does not say. */
bool cpu_may_use(const char *name);

/* Whether the program has asked for its threads to be placed on several nodes of memory. */
bool cpu_is_numa(void);

#endif
