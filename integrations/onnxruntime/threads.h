/* Work on the session's own threads, during one run of a node. */
#ifndef NBF_ONNXRUNTIME_THREADS_H
#define NBF_ONNXRUNTIME_THREADS_H

#include "integrations/onnxruntime/values.h"

typedef struct run {
    const site *at;
    OrtKernelContext *context;
    OrtStatus *failure; /* of the pool */
} run;

/* `task` for each index, on the calling thread alone unless they touch many `values` in all. */
OrtStatus *for_each(run *self, nbf_task_fn *task, void *job, int64_t count, int64_t values);

/* These two add the threads and a workspace to `args`. */
OrtStatus *multiply(run *self, const nbf_layer *layer, const nbf_routing *routing,
                    nbf_matmul_args args);
OrtStatus *attend(run *self, nbf_attention_args args);

/* Makes the node's output, which is `a` with N in place of K and at least `least_rank` axes, and
 * sets all of `layer` and `args` that those two tell. */
OrtStatus *aim_product(run *self, const operand *a, size_t least_rank, nbf_layer *layer,
                       nbf_matmul_args *args);

#endif
