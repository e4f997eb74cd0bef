/* Running a node, on the runtime's own threads. */
#include "integrations/onnxruntime/plugin.h"

#include <inttypes.h>

static void run_in_session(void *threads, nbf_task_fn *task, void *job, size_t count) {
    pool *p = threads;
    p->status = p->node->api->KernelContext_ParallelFor(p->context, task, count, 0, job);
}

static void parallel_for(void *threads, nbf_task_fn *task, void *job, size_t count) {
    pool *p = threads;
    if (!p->status) nbf_census_run(&p->node->threads, run_in_session, p, task, job, count);
}

/* Each run has its own workspace, which for a few rows fits on the stack. */
static OrtStatus *multiply(pool *threads, const nbf_weights *weights, nbf_matmul_args args) {
    const kernel *self = threads->node;
    unsigned char small[24 << 10];
    nbf_error error;
    error.size = sizeof error;
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    args.parallel_for = parallel_for;
    args.pool = threads;
    args.threads = nbf_threads_to_call(&self->threads);
    ORT_TRY(status_of(self, nbf_matmul_query(weights, &args, &plan, &error), &error));
    void *large = plan.workspace_bytes > sizeof small ? malloc(plan.workspace_bytes) : NULL;
    if (plan.workspace_bytes > sizeof small && !large)
        return refuse(self, ORT_FAIL, "out of memory for %zu bytes", plan.workspace_bytes);
    args.workspace = large ? large : small;
    args.workspace_bytes = plan.workspace_bytes;
    const nbf_status status = nbf_matmul(weights, &args, &error);
    free(large);
    return threads->status ? threads->status : status_of(self, status, &error);
}

OrtStatus *ORT_API_CALL run_kernel(void *opaque, OrtKernelContext *context) {
    kernel *self = opaque;
    operand a, bias;
    ORT_TRY(read_input(self, context, INPUT_A, &a));
    ORT_TRY(read_input(self, context, INPUT_BIAS, &bias));
    if (a.rank == 0 || a.shape[a.rank - 1] != self->k)
        return refuse(self, ORT_INVALID_ARGUMENT,
                      "the last axis of A has length %" PRId64 ", not K = %" PRId64,
                      a.rank ? a.shape[a.rank - 1] : 0, self->k);
    nbf_matmul_args args = {.size = sizeof args,
                            .m = 1,
                            .x = a.buffer.data,
                            .bias = bias.buffer.data,
                            .bias_type = bias.buffer.type,
                            .x_type = a.buffer.type,
                            .y_type = a.buffer.type,
                            .precision = self->precision};
    for (size_t axis = 0; axis < a.rank - 1; axis++) args.m *= a.shape[axis];

    OrtValue *output = NULL;
    a.shape[a.rank - 1] = self->n;
    ORT_TRY(self->api->KernelContext_GetOutput(context, 0, a.shape, a.rank, &output));
    ORT_TRY(self->api->GetTensorMutableData(output, &args.y));

    pool threads = {self, context, NULL};
    const nbf_weights *weights = NULL;
    nbf_weights *own = NULL;
    ORT_TRY(weights_for_run(&threads, &weights, &own));
    OrtStatus *status = multiply(&threads, weights, args);
    nbf_weights_destroy(own);
    return status;
}
