/* The ggml that runs in this process. Its functions are found by name, so nothing links to it. */
#ifndef NBF_LLAMA_GGML_HOST_H
#define NBF_LLAMA_GGML_HOST_H

#include "base/errors.h"
#include "integrations/llama.cpp/ggml/interface.h"
#include "integrations/llama.cpp/ggml/types.h"

/* ggml passes functions as data pointers, which POSIX and Windows allow and ISO C does not. */
#define AS_ADDRESS(function) (__extension__(void *)(function))

#define AS_POINTER(result, name, parameters) extern result(*name) parameters; // NOLINT
GGML_FUNCTIONS(AS_POINTER)
#undef AS_POINTER

#define AS_NAME(name, ...) name,
typedef enum member { GGML_MEMBERS(AS_NAME) MEMBERS } member;
#undef AS_NAME

/* What differs between versions. */
typedef struct version {
    int layout, api;
    size_t graph_bytes;
    int32_t compute_flag; /* which a node must have to be run; 0 before ggml had one */
    /* An op that this ggml lacks has a number that no node has. */
    enum ggml_op mul_mat, mul_mat_id, get_rows, attention, delta_net, custom;
    enum ggml_op reshape, view, permute, transpose;
} version;

extern version ggml;

/* Sets those pointers from a library and what it links. Returns a name that is missing, or NULL. */
const char *find_functions(void *library);

void **member_of(record *r, member m);

static inline float float_parameter(const ggml_tensor *node, int index) {
    float value;
    memcpy(&value, node->op_params + index, sizeof value);
    return value;
}

static inline bool has_parameters_from(const ggml_tensor *node, size_t index) {
    while (index < NBF_COUNT(node->op_params) && !node->op_params[index]) index++;
    return index < NBF_COUNT(node->op_params);
}

/* Whether the op only gives another shape to what is there. */
static inline bool moves_nothing(const ggml_tensor *node) {
    return node->op == GGML_OP_NONE || node->op == ggml.reshape || node->op == ggml.view ||
           node->op == ggml.permute || node->op == ggml.transpose;
}

#endif
