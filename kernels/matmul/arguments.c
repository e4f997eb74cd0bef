/* Checks what a caller gives, and fills in the defaults. */
#include "kernels/matmul/job.h"

static nbf_status settle_type(nbf_type *type, const char *name, nbf_error *error) {
    if (!*type) *type = NBF_F32;
    if (nbf_is_float(*type)) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s %d is not f32, f16 or bf16", name, (int)*type);
}

static nbf_status settle_stride(int64_t *stride, int64_t length, int64_t m, const char *name,
                                nbf_error *error) {
    int64_t span = 0;
    if (!*stride) *stride = length;
    if (*stride < length)
        return NBF_FAIL(error, NBF_INVALID, "%s %" PRId64 " is less than a row of %" PRId64, name,
                        *stride, length);
    if (!nbf_multiply_sizes(m, *stride, &span))
        return NBF_FAIL(error, NBF_INVALID, "m %" PRId64 " times %s %" PRId64 " overflows", m, name,
                        *stride);
    return NBF_OK;
}

static nbf_status read_args(const nbf_matmul_args *args, nbf_job *job, nbf_error *error) {
    nbf_matmul_args *a = &job->args;
    NBF_TRY(NBF_READ_TAGGED(a, args, "args", error));
    if (a->m < 0) return NBF_FAIL(error, NBF_INVALID, "m %" PRId64 " is negative", a->m);
    if (a->threads < 0) return NBF_FAIL(error, NBF_INVALID, "threads %d is negative", a->threads);
    NBF_TRY(settle_type(&a->x_type, "x_type", error));
    NBF_TRY(settle_type(&a->y_type, "y_type", error));
    NBF_TRY(settle_type(&a->bias_type, "bias_type", error));
    if (!nbf_precision_name(a->precision))
        return NBF_FAIL(error, NBF_INVALID, "%d is not a precision", (int)a->precision);
    if (!a->activation_block) a->activation_block = NBF_CHUNK;
    const int block = a->activation_block;
    if (block < NBF_MIN_BLOCK || block > NBF_MAX_GROUP || block & (block - 1))
        return NBF_FAIL(error, NBF_INVALID, "activation_block %d is not 16, 32, 64, 128 or 256",
                        block);
    if (a->flags & ~(uint64_t)(NBF_MATMUL_SUPER_BLOCKS | NBF_MATMUL_BF16))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "flags %#" PRIx64 " need a newer nibfold",
                        a->flags);
    job->routing = (nbf_routing){0};
    job->rows = a->m;
    job->layer_count = 0;
    return NBF_OK;
}

static nbf_status read_routing(const nbf_routing *routing, nbf_job *job, nbf_error *error) {
    nbf_routing *r = &job->routing;
    const int64_t m = job->args.m;
    NBF_TRY(NBF_READ_TAGGED(r, routing, "routing", error));
    if (r->experts < 1 || r->experts >= INT32_MAX || r->choices < 1)
        return NBF_FAIL(error, NBF_INVALID,
                        "%" PRId64 " choices among %" PRId64 " experts are no routing", r->choices,
                        r->experts);
    if (!nbf_multiply_sizes(m, r->choices, &job->rows) || job->rows > INT32_MAX)
        return NBF_FAIL(error, NBF_UNSUPPORTED,
                        "m %" PRId64 " times %" PRId64 " choices is 2^31 or more", m, r->choices);
    if (job->args.reuse_activations)
        return NBF_FAIL(error, NBF_UNSUPPORTED,
                        "a routing cannot reuse activations: give one call all the layers");
    NBF_TRY(settle_stride(&r->ids_stride, r->choices, m, "ids_stride", error));
    return settle_stride(&r->weights_stride, r->choices, m, "weights_stride", error);
}

static nbf_status find_weights(const nbf_job *job, nbf_job_layer *layer, nbf_error *error) {
    const nbf_layer *given = &layer->given;
    if (given->experts && (given->weights || !nbf_is_routed(job)))
        return NBF_FAIL(error, NBF_INVALID, "experts need a routing, and no weights beside them");
    layer->weights = given->experts ? given->experts[0] : given->weights;
    NBF_TRY(nbf_require(layer->weights, given->experts ? "expert 0" : "weights", error));
    layer->n = layer->weights->features;
    if (given->experts || !nbf_is_routed(job)) return NBF_OK;
    layer->n /= job->routing.experts;
    return nbf_check_stack(layer->weights, job->routing.experts, error);
}

/* The next layer's `given` is set. */
static nbf_status add_layer(nbf_job *job, nbf_error *error) {
    nbf_job_layer *layer = &job->layers[job->layer_count++];
    NBF_TRY(find_weights(job, layer, error));
    job->k = job->layers[0].weights->k;
    if (layer->weights->k != job->k)
        return NBF_FAIL(error, NBF_INVALID, "K is %" PRId64 ", but layer 0 has %" PRId64,
                        layer->weights->k, job->k);
    return settle_stride(&layer->given.y_stride, layer->n, job->rows, "y_stride", error);
}

static nbf_status settle_x(nbf_job *job, nbf_error *error) {
    const int64_t rows = job->routing.x_per_choice ? job->rows : job->args.m;
    return settle_stride(&job->args.x_stride, job->k, rows, "x_stride", error);
}

nbf_status nbf_read_matmul(const nbf_weights *weights, const nbf_matmul_args *args, nbf_job *job,
                           nbf_error *error) {
    NBF_TRY(nbf_require(weights, "weights", error));
    NBF_TRY(read_args(args, job, error));
    const nbf_matmul_args *a = &job->args;
    job->k = weights->k;
    job->layers[0].given =
        (nbf_layer){.weights = weights, .y = a->y, .y_stride = a->y_stride, .bias = a->bias};
    NBF_TRY(settle_x(job, error));
    return add_layer(job, error);
}

nbf_status nbf_read_layers(const nbf_layer *layers, size_t count, const nbf_routing *routing,
                           const nbf_matmul_args *args, nbf_job *job, nbf_error *error) {
    if (count < 1 || count > NBF_MAX_LAYERS)
        return NBF_FAIL(error, count ? NBF_UNSUPPORTED : NBF_INVALID,
                        "a call takes 1 to %d layers, not %zu", NBF_MAX_LAYERS, count);
    NBF_TRY(NBF_CHECK_TAG(layers, "layers", error));
    NBF_TRY(read_args(args, job, error));
    if (job->args.y || job->args.y_stride || job->args.bias)
        return NBF_FAIL(error, NBF_INVALID,
                        "args sets y, y_stride or bias: each layer has its own");
    if (routing) NBF_TRY(read_routing(routing, job, error));
    for (size_t i = 0; i < count; i++) {
        NBF_TRY_IN(NBF_READ_TAGGED(&job->layers[i].given, &layers[i], "it", error), error,
                   "layer %zu", i);
        NBF_TRY_IN(add_layer(job, error), error, "layer %zu", i);
    }
    return settle_x(job, error);
}

nbf_status nbf_check_buffers(const nbf_job *job, nbf_error *error) {
    const nbf_matmul_args *a = &job->args;
    if (!a->reuse_activations) NBF_TRY(nbf_require(a->x, "x", error));
    if (nbf_is_routed(job)) NBF_TRY(nbf_require(job->routing.ids, "ids", error));
    for (int i = 0; i < job->layer_count; i++)
        NBF_TRY(
            nbf_require(job->layers[i].given.y, job->layer_count > 1 ? "a layer's y" : "y", error));
    const size_t given = a->workspace ? a->workspace_bytes : 0;
    if (given < job->workspace_bytes)
        return NBF_FAIL(error, NBF_INVALID,
                        "the workspace has %zu bytes, but m %" PRId64 " and K %" PRId64 " need %zu",
                        given, a->m, job->k, job->workspace_bytes);
    return NBF_OK;
}
