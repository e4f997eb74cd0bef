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
    bool lost;             /* memory ran out for that */
    _Atomic(void *) plain; /* if it has been read back for an op */
} packed;

extern record weights_type;

/* Once, before that is used. */
void make_weights_type(ggml_backend_dev_t device);

/* Points a copy of a packed tensor, or of a view of one, at its bytes as ggml has them. Those are
 * kept until the weights change. False if there is no memory for them. */
bool read_back(ggml_tensor *copy);

static inline bool is_ours(const ggml_tensor *t) {
    return root_of(t)->buffer && ggml_backend_buffer_get_type(root_of(t)->buffer) == &weights_type;
}

static inline bool is_packed(const ggml_tensor *t) { return is_ours(t) && is_packable(root_of(t)); }

#endif
