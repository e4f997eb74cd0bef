/* Running a node, on the runtime's own threads. */
#include "integrations/onnxruntime/plugin.h"

#include <inttypes.h>

typedef struct pool {
    const OrtApi *api;
    const OrtKernelContext *context;
    OrtStatus *status;
} pool;

static void parallel_for(void *opaque, nbf_task_fn *task, void *job, size_t count) {
    pool *p = opaque;
    if (!p->status) p->status = p->api->KernelContext_ParallelFor(p->context, task, count, 0, job);
}

/* Each run has its own workspace, which for a few rows fits on the stack. */
static OrtStatus *multiply(const kernel *self, const OrtKernelContext *context,
                           nbf_matmul_args args) {
    unsigned char small[24 << 10];
    pool threads = {self->api, context, NULL};
    nbf_error error;
    error.size = sizeof error;
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    args.parallel_for = parallel_for;
    args.pool = &threads;
    ORT_TRY(status_of(self, nbf_matmul_query(self->weights, &args, &plan, &error), &error));
    void *large = plan.workspace_bytes > sizeof small ? malloc(plan.workspace_bytes) : NULL;
    if (plan.workspace_bytes > sizeof small && !large)
        return refuse(self, ORT_FAIL, "out of memory for %zu bytes", plan.workspace_bytes);
    args.workspace = large ? large : small;
    args.workspace_bytes = plan.workspace_bytes;
    const nbf_status status = nbf_matmul(self->weights, &args, &error);
    free(large);
    return threads.status ? threads.status : status_of(self, status, &error);
}

static OrtStatus *read_bias(const kernel *self, const OrtKernelContext *context,
                            nbf_matmul_args *args) {
    size_t inputs = 0;
    const OrtValue *value = NULL;
    ORT_TRY(self->api->KernelContext_GetInputCount(context, &inputs));
    if (inputs > INPUT_BIAS)
        ORT_TRY(self->api->KernelContext_GetInput(context, INPUT_BIAS, &value));
    if (!value) return NULL;
    operand bias;
    ORT_TRY(read_operand(self, value, &bias));
    if (bias.rank != 1 || bias.shape[0] != self->n)
        return refuse(self, ORT_INVALID_ARGUMENT, "bias is not a vector of N = %" PRId64, self->n);
    args->bias = bias.buffer.data;
    args->bias_type = bias.buffer.type;
    return NULL;
}

OrtStatus *ORT_API_CALL run_kernel(void *opaque, OrtKernelContext *context) {
    const kernel *self = opaque;
    const OrtValue *input = NULL;
    operand a;
    ORT_TRY(self->api->KernelContext_GetInput(context, INPUT_A, &input));
    ORT_TRY(read_operand(self, input, &a));
    if (a.rank == 0 || a.shape[a.rank - 1] != self->k)
        return refuse(self, ORT_INVALID_ARGUMENT,
                      "the last axis of A has length %" PRId64 ", not K = %" PRId64,
                      a.rank ? a.shape[a.rank - 1] : 0, self->k);
    nbf_matmul_args args = {.size = sizeof args,
                            .m = 1,
                            .x = a.buffer.data,
                            .x_type = a.buffer.type,
                            .y_type = a.buffer.type,
                            .precision = self->precision};
    for (size_t axis = 0; axis < a.rank - 1; axis++) args.m *= a.shape[axis];
    ORT_TRY(read_bias(self, context, &args));

    OrtValue *output = NULL;
    a.shape[a.rank - 1] = self->n;
    ORT_TRY(self->api->KernelContext_GetOutput(context, 0, a.shape, a.rank, &output));
    ORT_TRY(self->api->GetTensorMutableData(output, &args.y));
    return multiply(self, context, args);
}
