/* A wrapper of ggml's CPU back end. It computes attention, and the products with weights that it
 * has packed as they loaded or that lie in ggml's own buffers, on ggml's threads. */
#ifndef NBF_LLAMA_BACKEND_H
#define NBF_LLAMA_BACKEND_H

#include <nibfold/nibfold.h>

#include "base/errors.h"
#include "integrations/llama.cpp/ggml/host.h"

#include <stdlib.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define NAME "nibfold"
#define LOG_ERROR(...) ggml_log_internal(GGML_LOG_LEVEL_ERROR, NAME ": " __VA_ARGS__)
#define LOG_WARNING(...) ggml_log_internal(GGML_LOG_LEVEL_WARN, NAME ": " __VA_ARGS__)

typedef enum packing { PACK_AUTO, PACK_ALWAYS, PACK_NEVER } packing;

/* From the environment, when the library loads. */
typedef struct settings {
    nbf_precision precision;
    nbf_isa isa;
    packing pack;
    bool log;
} settings;

extern settings chosen;

/* Says why, if a setting is wrong. */
bool read_settings(void);

/* The tensor that holds a view's bytes. */
static inline const ggml_tensor *root_of(const ggml_tensor *t) {
    return t->view_src ? t->view_src : t;
}

static inline bool is_product(const ggml_tensor *node) {
    return node->op == ggml.mul_mat || node->op == ggml.mul_mat_id;
}

static inline bool is_gpu(ggml_backend_dev_t device) {
    const enum ggml_backend_dev_type type = ggml_backend_dev_type(device);
    return type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
}

#endif
