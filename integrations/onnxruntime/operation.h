/* An operator of the com.microsoft domain whose nodes the provider takes one by one. They keep the
 * runtime's own schema, so a session that has them can be saved. */
#ifndef NBF_ONNXRUNTIME_OPERATION_H
#define NBF_ONNXRUNTIME_OPERATION_H

#include "integrations/onnxruntime/node.h"
#include "integrations/onnxruntime/weights.h"

/* A node that is refused with this code fails the session, since the runtime might run it, wrongly.
 * Any other is left to the runtime. */
#define NOT_FOR_THE_RUNTIME ORT_INVALID_GRAPH

/* What each operation's own kernel starts with. */
typedef struct kernel {
    OrtKernelImpl base;
    const struct operation *operation;
    site at;
    weight weights[2];
} kernel;

typedef struct operation {
    const char *type;
    size_t kernel_bytes;
    /* Fills a zeroed kernel, and allocates nothing. It is tried first on the node in its graph. */
    OrtStatus *(*load)(kernel *self, const node *from);
    OrtStatus *(*run)(kernel *self, run *now);
} operation;

extern const operation matmulnbits, group_query_attention, qmoe;

#endif
