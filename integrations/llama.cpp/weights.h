/* The buffers that hold weights. A tensor of a type that we take is packed where it lies, and any
 * other is kept as ggml has it. */
#ifndef NBF_LLAMA_WEIGHTS_H
#define NBF_LLAMA_WEIGHTS_H

#include "integrations/llama.cpp/types.h"

#include <stdatomic.h>

/* The `extra` of a packed tensor. */
typedef struct packed {
    struct packed *next; /* in its buffer */
    enum ggml_type type;
    int64_t n, k; /* the rows of all its matrices, and their length */
    void *place;
    size_t room;
    /* Made by the first write, since that touches pages at both ends of the place. */
    nbf_weights *weights;
    bool lost; /* memory ran out for that */
    atomic_flag logged;
    _Atomic(void *) plain; /* if it has been read back for an op */
} packed;

/* Its `device` is for the caller to set. */
extern struct ggml_backend_buffer_type weights_type;

/* Points a copy of a packed tensor, or of a view of one, at its bytes as ggml has them. Those are
 * kept until the weights change. False if there is no memory for them. */
bool read_back(ggml_tensor *copy);

static inline bool is_ours(const ggml_tensor *t) {
    return root_of(t)->buffer && root_of(t)->buffer->buft == &weights_type;
}

static inline bool is_packed(const ggml_tensor *t) { return is_ours(t) && is_packable(root_of(t)); }

#endif
