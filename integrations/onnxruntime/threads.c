#include "integrations/onnxruntime/threads.h"

static void run_in_session(void *opaque, nbf_task_fn *task, void *job, size_t count) {
    run *self = opaque;
    self->failure = self->at->api->KernelContext_ParallelFor(self->context, task, count, 0, job);
}

static void parallel_for(void *opaque, nbf_task_fn *task, void *job, size_t count) {
    run *self = opaque;
    if (!self->failure)
        nbf_census_run(&self->at->session->threads, run_in_session, self, task, job, count);
}

OrtStatus *for_each(run *self, nbf_task_fn *task, void *job, int64_t count, int64_t values) {
    enum { WORTH_THREADS = 32 << 10 };
    if (values >= WORTH_THREADS)
        run_in_session(self, task, job, (size_t)count);
    else
        for (size_t i = 0; i < (size_t)count; i++) task(job, i);
    return self->failure;
}

static OrtStatus *outcome(const run *self, nbf_status status, const nbf_error *error) {
    return self->failure ? self->failure : status_of(self->at, status, error);
}

/* Each run has its own workspace, which for a few rows fits on the stack. */
OrtStatus *multiply(run *self, const nbf_layer *layer, const nbf_routing *routing,
                    nbf_matmul_args args) {
    unsigned char small[24 << 10];
    nbf_error error;
    error.size = sizeof error;
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    args.parallel_for = parallel_for;
    args.pool = self;
    args.threads = nbf_threads_to_call(&self->at->session->threads);
    ORT_TRY(
        outcome(self, nbf_matmul_layers_query(layer, 1, routing, &args, &plan, &error), &error));
    void *large = plan.workspace_bytes > sizeof small ? malloc(plan.workspace_bytes) : NULL;
    if (plan.workspace_bytes > sizeof small && !large) return no_memory(self->at->api);
    args.workspace = large ? large : small;
    args.workspace_bytes = plan.workspace_bytes;
    const nbf_status status = nbf_matmul_layers(layer, 1, routing, &args, &error);
    free(large);
    return outcome(self, status, &error);
}

OrtStatus *attend(run *self, nbf_attention_args args) {
    nbf_error error;
    error.size = sizeof error;
    nbf_attention_plan plan = NBF_INIT(nbf_attention_plan);
    args.parallel_for = parallel_for;
    args.pool = self;
    args.threads = nbf_threads_to_call(&self->at->session->threads);
    ORT_TRY(outcome(self, nbf_attention_query(&args, &plan, &error), &error));
    args.workspace = malloc(plan.workspace_bytes + 1);
    args.workspace_bytes = plan.workspace_bytes;
    if (!args.workspace) return no_memory(self->at->api);
    const nbf_status status = nbf_attention(&args, &error);
    free(args.workspace);
    return outcome(self, status, &error);
}

OrtStatus *aim_product(run *self, const operand *a, size_t least_rank, nbf_layer *layer,
                       nbf_matmul_args *args) {
    nbf_weights_info w = NBF_INIT(nbf_weights_info);
    nbf_weights_describe(layer->weights, &w, NULL);
    if (a->rank == 0 || a->shape[a->rank - 1] != w.k)
        return refuse(self->at, ORT_INVALID_ARGUMENT,
                      "the last axis of A has length %" PRId64 ", not K = %" PRId64,
                      a->rank ? a->shape[a->rank - 1] : 0, w.k);
    int64_t shape[MOST_AXES];
    size_t rank = 0;
    while (rank + a->rank < least_rank) shape[rank++] = 1;
    for (size_t axis = 0; axis < a->rank - 1; axis++) shape[rank++] = a->shape[axis];
    args->m = nbf_product(shape, (int)rank);
    args->x = a->buffer.data;
    args->x_type = args->y_type = args->bias_type = a->buffer.type;
    shape[rank++] = w.n;
    return make_output(self->at, self->context, 0, shape, rank, &layer->y);
}
