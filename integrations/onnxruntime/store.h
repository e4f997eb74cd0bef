/* A session's packed weights. Each is packed once, however many nodes have it. They are found by
 * their contents, since a name may mean another constant in each subgraph, and the runtime reuses
 * an address once it has freed a constant. */
#ifndef NBF_ONNXRUNTIME_STORE_H
#define NBF_ONNXRUNTIME_STORE_H

#include "integrations/onnxruntime/session.h"

enum { PART_CODES, PART_SCALES, PART_ZERO_POINTS, PART_GROUPS, PARTS };

/* All that a weight is made from. */
typedef struct recipe {
    const nbf_buffer *parts; /* PARTS of them */
    const void *facts;       /* with no pointers, and any padding zeroed */
    size_t fact_bytes;
    /* Gives the [N, K] tensor. */
    nbf_status (*make)(const struct recipe *self, nbf_tensor *out, nbf_error *error);
} recipe;

/* They last as long as the session. */
OrtStatus *find_or_pack(const site *at, const recipe *from, const nbf_weights **out);
void empty_store(session *owner);

#endif
