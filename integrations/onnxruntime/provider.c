#include "integrations/onnxruntime/provider.h"

#include "integrations/onnxruntime/fused.h"
#include "integrations/onnxruntime/operation.h"

#define OP_DOMAIN "com.microsoft"

static const operation *const operations[] = {&matmulnbits, &group_query_attention, &qmoe};

typedef struct provider {
    OrtEp base;
    const factory *maker;
    session session;
    fused_product *products;
} provider;

static const operation *find_operation(const char *type) {
    for (size_t i = 0; i < NBF_COUNT(operations); i++)
        if (strcmp(operations[i]->type, type) == 0) return operations[i];
    return NULL;
}

static OrtStatus *ORT_API_CALL run_kernel(OrtKernelImpl *base, OrtKernelContext *context) {
    kernel *self = (kernel *)base;
    return self->operation->run(self, &(run){&self->at, context, NULL});
}

static OrtStatus *ORT_API_CALL take_constant(OrtKernelImpl *base, const OrtValue *value, int index,
                                             OrtAllocator *allocator,
                                             OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    kernel *self = (kernel *)base;
    *taken = false;
    for (size_t i = 0; i < NBF_COUNT(self->weights); i++)
        ORT_TRY(offer_part(&self->at, &self->weights[i], (size_t)index, value, taken));
    return NULL;
}

static void ORT_API_CALL release_kernel(OrtKernelImpl *base) {
    kernel *self = (kernel *)base;
    for (size_t i = 0; self && i < NBF_COUNT(self->weights); i++) release_held(&self->weights[i]);
    free(self);
}

/* `*out` is the caller's to release, even if this fails. */
static OrtStatus *load_kernel(const operation *kind, const node *from, kernel **out) {
    kernel *self = *out = calloc(1, kind->kernel_bytes);
    if (!self) return no_memory(from->at.api);
    self->base = (OrtKernelImpl){.ort_version_supported = NEEDED_API,
                                 .Compute = run_kernel,
                                 .Release = release_kernel,
                                 .PrePackWeight = take_constant};
    self->operation = kind;
    self->at = from->at;
    return kind->load(self, from);
}

static OrtStatus *ORT_API_CALL create_kernel(void *maker, const OrtKernelInfo *info,
                                             OrtKernelImpl **out) {
    const factory *f = maker;
    const OrtEp *owner = NULL;
    char type[64];
    ORT_TRY(f->ep_api->KernelInfo_GetEp(info, &owner));
    ORT_TRY(f->api->KernelInfo_GetOperatorType(info, type, &(size_t){sizeof type}));
    const operation *kind = find_operation(type);
    const node from = node_of_kernel(&((provider *)owner)->session, kind->type, info);
    OrtStatus *status = load_kernel(kind, &from, (kernel **)out);
    if (!status) return NULL;
    release_kernel(*out);
    *out = NULL;
    return status;
}

static OrtStatus *define_kernel(const OrtEpApi *ep, const char *type, OrtKernelDefBuilder *builder,
                                OrtKernelDef **out) {
    ORT_TRY(ep->KernelDefBuilder_SetOperatorType(builder, type));
    ORT_TRY(ep->KernelDefBuilder_SetDomain(builder, OP_DOMAIN));
    ORT_TRY(ep->KernelDefBuilder_SetSinceVersion(builder, 1, 1));
    ORT_TRY(ep->KernelDefBuilder_SetExecutionProvider(builder, PROVIDER));
    return ep->KernelDefBuilder_Build(builder, out);
}

OrtStatus *register_kernels(factory *self) {
    const OrtEpApi *ep = self->ep_api;
    ORT_TRY(ep->CreateKernelRegistry(&self->kernels));
    for (size_t i = 0; i < NBF_COUNT(operations); i++) {
        OrtKernelDefBuilder *builder = NULL;
        OrtKernelDef *definition = NULL;
        ORT_TRY(ep->CreateKernelDefBuilder(&builder));
        OrtStatus *status = define_kernel(ep, operations[i]->type, builder, &definition);
        if (!status)
            status = ep->KernelRegistry_AddKernel(self->kernels, definition, create_kernel, self);
        ep->ReleaseKernelDef(definition);
        ep->ReleaseKernelDefBuilder(builder);
        ORT_TRY(status);
    }
    return NULL;
}

static bool has_constant_weights(const kernel *trial, const node *candidate) {
    for (size_t i = 0; i < NBF_COUNT(trial->weights); i++)
        for (const size_t *input = trial->weights[i].inputs;
             input < trial->weights[i].inputs + PARTS; input++)
            if (*input && !is_constant(candidate, *input)) return false;
    return true;
}

static OrtStatus *claim_node(provider *self, const node *candidate, OrtEpGraphSupportInfo *claims) {
    const OrtApi *api = self->maker->api;
    const operation *kind = find_operation(candidate->at.type);
    if (!kind || strcmp(candidate->domain, OP_DOMAIN) != 0)
        return claim_product(candidate, claims, &self->products);
    kernel *trial = NULL;
    OrtStatus *misfit = load_kernel(kind, candidate, &trial);
    const bool constant = !trial || has_constant_weights(trial, candidate);
    free(trial);
    if (misfit && api->GetErrorCode(misfit) != NOT_FOR_THE_RUNTIME) return misfit;
    is_ok(api, misfit);
    if (!constant) return refuse(&candidate->at, ORT_NOT_IMPLEMENTED, "a weight is not a constant");
    return self->maker->ep_api->EpGraphSupportInfo_AddSingleNode(claims, candidate->handle);
}

static OrtStatus *ORT_API_CALL claim_nodes(OrtEp *base, const OrtGraph *graph,
                                           OrtEpGraphSupportInfo *claims) {
    provider *self = (provider *)base;
    const OrtApi *api = self->maker->api;
    size_t count = 0;
    ORT_TRY(api->Graph_GetNumNodes(graph, &count));
    if (count == 0) return NULL;
    const OrtNode **nodes = (const OrtNode **)calloc(count, sizeof *nodes);
    OrtStatus *status = nodes ? api->Graph_GetNodes(graph, nodes, count) : no_memory(api);
    for (size_t i = 0; nodes && !status && i < count; i++) {
        node candidate;
        if (!node_in_graph(&self->session, nodes[i], &candidate) || is_claimed(&candidate))
            continue;
        OrtStatus *reason = claim_node(self, &candidate, claims);
        if (reason) log_left(&self->session, reason);
    }
    free((void *)nodes);
    return status;
}

static OrtStatus *ORT_API_CALL compile(OrtEp *base, const OrtGraph **graphs, const OrtNode **nodes,
                                       size_t count, OrtNodeComputeInfo **out, OrtNode **contexts) {
    (void)graphs, (void)contexts;
    provider *self = (provider *)base;
    for (size_t i = 0; i < count; i++) {
        node fused;
        node_in_graph(&self->session, nodes[i], &fused);
        ORT_TRY(compile_product(self->products, &fused, &out[i]));
    }
    return NULL;
}

/* They go with the provider. */
static void ORT_API_CALL keep_compiled(OrtEp *self, OrtNodeComputeInfo **compiled, size_t count) {
    (void)self, (void)compiled, (void)count;
}

static OrtStatus *ORT_API_CALL kernels(OrtEp *self, const OrtKernelRegistry **out) {
    *out = ((const provider *)self)->maker->kernels;
    return NULL;
}

static const char *ORT_API_CALL provider_name(const OrtEp *self) {
    (void)self;
    return PROVIDER;
}

OrtStatus *create_provider(const factory *maker, const OrtSessionOptions *options,
                           const OrtLogger *logger, OrtEp **out) {
    session settings = {.api = maker->api, .logger = logger, .minor_version = maker->minor_version};
    ORT_TRY(read_options(&settings, options));
    provider *self = malloc(sizeof *self);
    if (!self) return no_memory(maker->api);
    *self = (provider){.base = {.ort_version_supported = NEEDED_API,
                                .GetName = provider_name,
                                .GetCapability = claim_nodes,
                                .Compile = compile,
                                .ReleaseNodeComputeInfos = keep_compiled,
                                .GetKernelRegistry = kernels},
                       .maker = maker,
                       .session = settings};
    pthread_mutex_init(&self->session.lock, NULL);
    *out = &self->base;
    return NULL;
}

void destroy_provider(OrtEp *base) {
    provider *self = (provider *)base;
    release_products(self->products);
    empty_store(&self->session);
    pthread_mutex_destroy(&self->session.lock);
    free(self);
}
