/* The execution provider takes the MatMulNBits nodes that have constant weights and keep to
 * rules.c. They keep the runtime's own schema, and the runtime frees what they have packed. */
#include "integrations/onnxruntime/provider.h"

/* Each starts with the head through which the runtime calls it. */
typedef struct provider {
    OrtEp base;
    const factory *maker;
} provider;

typedef struct node {
    OrtKernelImpl base;
    kernel *kernel;
} node;

static OrtStatus *ORT_API_CALL run_node(OrtKernelImpl *self, OrtKernelContext *context) {
    return run_kernel(((node *)self)->kernel, context);
}

static OrtStatus *ORT_API_CALL take_constant(OrtKernelImpl *self, const OrtValue *value, int index,
                                             OrtAllocator *allocator,
                                             OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    *taken = index >= INPUT_B && index < INPUT_BIAS;
    return *taken ? hold_part(((node *)self)->kernel, (size_t)index, value) : NULL;
}

static void ORT_API_CALL release_node(OrtKernelImpl *self) {
    destroy_kernel(((node *)self)->kernel);
    free(self);
}

static OrtStatus *ORT_API_CALL create_node(void *maker, const OrtKernelInfo *info,
                                           OrtKernelImpl **out) {
    const OrtApi *api = ((const factory *)maker)->api;
    kernel *made = NULL;
    ORT_TRY(create_kernel(api, info, AS_PROVIDER, &made));
    node *self = malloc(sizeof *self);
    if (!self) {
        destroy_kernel(made);
        return no_memory(api);
    }
    *self = (node){.base = {.ort_version_supported = NEEDED_API,
                            .Compute = run_node,
                            .Release = release_node,
                            .PrePackWeight = take_constant},
                   .kernel = made};
    *out = &self->base;
    return NULL;
}

static OrtStatus *define_kernel(const OrtEpApi *ep, OrtKernelDefBuilder *builder,
                                OrtKernelDef **out) {
    const OrtDataType *types[2] = {NULL, NULL};
    ORT_TRY(ep->GetTensorDataType(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &types[0]));
    ORT_TRY(ep->GetTensorDataType(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, &types[1]));
    ORT_TRY(ep->KernelDefBuilder_SetOperatorType(builder, OP_TYPE));
    ORT_TRY(ep->KernelDefBuilder_SetDomain(builder, OP_DOMAIN));
    ORT_TRY(ep->KernelDefBuilder_SetSinceVersion(builder, 1, 1));
    ORT_TRY(ep->KernelDefBuilder_SetExecutionProvider(builder, PROVIDER));
    ORT_TRY(ep->KernelDefBuilder_AddTypeConstraint(builder, "T1", types, 2));
    return ep->KernelDefBuilder_Build(builder, out);
}

OrtStatus *register_kernel(factory *self) {
    const OrtEpApi *ep = self->ep_api;
    OrtKernelDefBuilder *builder = NULL;
    OrtKernelDef *definition = NULL;
    ORT_TRY(ep->CreateKernelRegistry(&self->kernels));
    ORT_TRY(ep->CreateKernelDefBuilder(&builder));
    OrtStatus *status = define_kernel(ep, builder, &definition);
    if (!status)
        status = ep->KernelRegistry_AddKernel(self->kernels, definition, create_node, self);
    ep->ReleaseKernelDef(definition);
    ep->ReleaseKernelDefBuilder(builder);
    return status;
}

static int64_t attribute(const OrtApi *api, const void *of, const char *name, int64_t otherwise) {
    const OrtOpAttr *found = NULL;
    size_t bytes = 0;
    int64_t value = otherwise;
    OrtStatus *absent = api->Node_GetAttributeByName(of, name, &found);
    if (!absent && found)
        absent = api->ReadOpAttr(found, ORT_OP_ATTR_INT, &value, sizeof value, &bytes);
    if (absent) api->ReleaseStatus(absent);
    return value;
}

static OrtStatus *check_node(const OrtApi *api, const OrtNode *candidate,
                             const OrtValueInfo *const inputs[INPUT_COUNT]) {
    kernel stated = {.api = api, .has_input[INPUT_G_IDX] = inputs[INPUT_G_IDX] != NULL};
    ORT_TRY(read_attributes(&stated, attribute, candidate));
    for (size_t i = INPUT_B; i < INPUT_BIAS; i++) {
        if (!inputs[i]) continue;
        const OrtTypeInfo *type = NULL;
        operand input;
        ORT_TRY(api->GetValueInfoTypeInfo(inputs[i], &type));
        ORT_TRY(read_type(&stated, type, &input));
        ORT_TRY(check_input(&stated, i, &input));
    }
    return NULL;
}

static OrtStatus *claim_node(const factory *f, const OrtNode *candidate,
                             OrtEpGraphSupportInfo *claims) {
    const OrtKernelDef *definition = NULL;
    size_t count = 0;
    ORT_TRY(f->ep_api->EpGraphSupportInfo_LookUpKernel(claims, candidate, &definition));
    ORT_TRY(f->api->Node_GetNumInputs(candidate, &count));
    if (!definition || count > INPUT_COUNT) return NULL;
    const OrtValueInfo *inputs[INPUT_COUNT] = {NULL};
    ORT_TRY(f->api->Node_GetInputs(candidate, inputs, count));
    bool constant = true;
    for (size_t i = INPUT_B; i < INPUT_BIAS && constant; i++)
        if (inputs[i]) ORT_TRY(f->api->ValueInfo_IsConstantInitializer(inputs[i], &constant));
    if (!constant) return NULL;
    OrtStatus *misfit = check_node(f->api, candidate, inputs);
    const bool ours = !misfit || f->api->GetErrorCode(misfit) == NOT_FOR_THE_RUNTIME;
    if (misfit) f->api->ReleaseStatus(misfit);
    return ours ? f->ep_api->EpGraphSupportInfo_AddSingleNode(claims, candidate) : NULL;
}

static OrtStatus *ORT_API_CALL claim_nodes(OrtEp *self, const OrtGraph *graph,
                                           OrtEpGraphSupportInfo *claims) {
    const factory *f = ((const provider *)self)->maker;
    size_t count = 0;
    ORT_TRY(f->api->Graph_GetNumNodes(graph, &count));
    if (count == 0) return NULL;
    const OrtNode **nodes = (const OrtNode **)calloc(count, sizeof *nodes);
    OrtStatus *status = nodes ? f->api->Graph_GetNodes(graph, nodes, count) : no_memory(f->api);
    for (size_t i = 0; nodes && !status && i < count; i++) status = claim_node(f, nodes[i], claims);
    free((void *)nodes);
    return status;
}

static OrtStatus *ORT_API_CALL kernels(OrtEp *self, const OrtKernelRegistry **out) {
    *out = ((const provider *)self)->maker->kernels;
    return NULL;
}

static const char *ORT_API_CALL provider_name(const OrtEp *self) {
    (void)self;
    return PROVIDER;
}

OrtStatus *create_provider(const factory *maker, OrtEp **out) {
    provider *self = malloc(sizeof *self);
    if (!self) return no_memory(maker->api);
    *self = (provider){.base = {.ort_version_supported = NEEDED_API,
                                .GetName = provider_name,
                                .GetCapability = claim_nodes,
                                .GetKernelRegistry = kernels},
                       .maker = maker};
    *out = &self->base;
    return NULL;
}
