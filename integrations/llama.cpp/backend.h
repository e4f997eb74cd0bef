/* A ggml back end that packs weights as they load, and multiplies by them on ggml's threads. */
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
    bool log;
} settings;

extern settings chosen;

/* Says why, if a setting is wrong. */
bool read_settings(void);

/* Says why, if the running ggml is not the one that these headers came from. */
bool ggml_is_as_built(void);

/* The tensor that holds a view's bytes. */
static inline const ggml_tensor *root_of(const ggml_tensor *t) {
    return t->view_src ? t->view_src : t;
}

#endif
