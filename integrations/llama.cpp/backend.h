/* A wrapper of ggml's CPU back end. It packs weights as they load, and computes the products with
 * them, and attention, on ggml's threads. */
#ifndef NBF_LLAMA_BACKEND_H
#define NBF_LLAMA_BACKEND_H

#include <nibfold/nibfold.h>

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#define NAME "nibfold"

/* ggml passes functions as data pointers, which POSIX allows and ISO C does not. */
#define AS_ADDRESS(function) (__extension__(void *)(function))

typedef struct ggml_tensor ggml_tensor;
typedef struct ggml_cgraph ggml_cgraph;

/* From the environment, when the library loads. */
typedef struct settings {
    nbf_precision precision;
    nbf_isa isa;
    bool log, always_pack;
} settings;

extern settings chosen;

/* Says why, if a setting is wrong. */
bool read_settings(void);

/* Logs, if asked to, that an op without weights runs on `kernel`, or if that is NULL, on ggml. */
void note_op(const ggml_tensor *node, const char *kernel);

/* Says why, if the running ggml is not the one that these headers came from. */
bool ggml_is_as_built(void);

/* The tensor that holds a view's bytes. */
static inline const ggml_tensor *root_of(const ggml_tensor *t) {
    return t->view_src ? t->view_src : t;
}

static inline bool is_gpu(ggml_backend_dev_t device) {
    const enum ggml_backend_dev_type type = ggml_backend_dev_type(device);
    return type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
}

#endif
