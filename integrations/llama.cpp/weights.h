/* The buffers that hold weights. A tensor of a type that we take is packed where it lies, and any
 * other is kept as ggml has it. */
#ifndef NBF_LLAMA_WEIGHTS_H
#define NBF_LLAMA_WEIGHTS_H

#include "integrations/llama.cpp/backend.h"

#include <stdatomic.h>

/* The `extra` of a packed tensor. */
typedef struct packed {
    struct packed *next; /* in its buffer */
    int type;
    int64_t n, k; /* the rows of all its matrices, and their length */
    void *place;
    size_t room;
    /* Made by the first write, since that touches pages at both ends of the place. */
    nbf_weights *weights;
    bool lost; /* a write failed */
    atomic_flag logged;
} packed;

/* Its `device` is for the caller to set. */
extern struct ggml_backend_buffer_type weights_type;

bool takes_type(enum ggml_type type);

/* Whether a tensor that is no view is packed if it is put in such a buffer. */
bool would_pack(const ggml_tensor *t);

/* Whether any tensor in this process is. */
bool anything_is_packed(void);

static inline bool is_ours(const ggml_tensor *t) {
    return root_of(t)->buffer && root_of(t)->buffer->buft == &weights_type;
}

static inline bool is_packed(const ggml_tensor *t) { return is_ours(t) && would_pack(root_of(t)); }

#endif
