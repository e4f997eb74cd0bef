/* What a node is computed with. */
#ifndef NBF_LLAMA_WORKSHOP_H
#define NBF_LLAMA_WORKSHOP_H

#include "base/errors.h"
#include "integrations/llama.cpp/backend.h"
#include "runtime/pools/crew.h"

typedef struct workshop {
    nbf_crew crew; /* the threads that are inside a custom op */
    int threads;
    void *workspace;
    size_t workspace_bytes;
} workshop;

/* What was in the workspace is lost. */
static inline nbf_status make_room(workshop *shop, size_t bytes, nbf_error *error) {
    if (bytes <= shop->workspace_bytes) return NBF_OK;
    nbf_free(shop->workspace);
    shop->workspace = nbf_allocate(bytes);
    shop->workspace_bytes = shop->workspace ? bytes : 0;
    return shop->workspace ? NBF_OK : nbf_no_memory(bytes, error);
}

/* `nodes` ends with NULL. Only products come more than one at a time. */
typedef nbf_status compute_fn(ggml_tensor *const *nodes, workshop *shop, nbf_error *error);

#endif
