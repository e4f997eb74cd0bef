/* The way in as a custom op: its entry point, its signature and its shapes.
 *
 * The runtime gives any custom domain the version 1000, and that to a model which does not import
 * the domain. It has none of its own com.microsoft ops at that version, so such a model cannot load
 * once a fusion has made one. Only the provider avoids that. */
#include "integrations/onnxruntime/plugin.h"

#include <pthread.h>
#include <stdio.h>

typedef struct typed_op {
    OrtCustomOp base;
    const OrtApi *api;
    ONNXTensorElementDataType element; /* of A, the scales, the bias and Y */
} typed_op;

static const char *ORT_API_CALL name(const OrtCustomOp *op) {
    (void)op;
    return OP_TYPE;
}

static const char *ORT_API_CALL provider(const OrtCustomOp *op) {
    (void)op;
    return "CPUExecutionProvider";
}

static size_t ORT_API_CALL input_count(const OrtCustomOp *op) {
    (void)op;
    return INPUT_COUNT;
}

static size_t ORT_API_CALL output_count(const OrtCustomOp *op) {
    (void)op;
    return 1;
}

/* Y, at index 0, is like A in both of these. */
static ONNXTensorElementDataType ORT_API_CALL element_type(const OrtCustomOp *op, size_t index) {
    switch (index) {
    case INPUT_B: return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
    case INPUT_ZERO_POINTS: return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    case INPUT_G_IDX: return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
    default: return ((const typed_op *)op)->element;
    }
}

static OrtCustomOpInputOutputCharacteristic ORT_API_CALL presence(const OrtCustomOp *op,
                                                                  size_t index) {
    (void)op;
    return index < INPUT_ZERO_POINTS ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
}

static OrtMemType ORT_API_CALL memory_type(const OrtCustomOp *op, size_t index) {
    (void)op, (void)index;
    return OrtMemTypeDefault;
}

enum { NAME_BYTES = 32 };

/* The runtime would take an unknown length that has no name for a length of -1. */
static const char *unique_name(char name[NAME_BYTES]) {
    static atomic_ullong count;
    snprintf(name, NAME_BYTES, "nibfold_%llu", ++count);
    return name;
}

/* Y is A, with N in place of K. */
static OrtStatus *describe_y(const OrtApi *api, const OrtShapeInferContext *context,
                             OrtTensorTypeAndShapeInfo *y) {
    OrtTensorTypeAndShapeInfo *a = NULL;
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    const OrtOpAttr *n = NULL;
    size_t rank = 0, bytes = 0;
    int64_t lengths[MOST_AXES];
    const char *names[MOST_AXES];
    ORT_TRY(api->ShapeInferContext_GetInputTypeShape(context, INPUT_A, &a));
    ORT_TRY(api->GetTensorElementType(a, &element));
    ORT_TRY(api->GetDimensionsCount(a, &rank));
    if (rank == 0 || rank > MOST_AXES) return NULL; /* an unknown rank looks like 0 */
    ORT_TRY(api->GetDimensions(a, lengths, rank));
    ORT_TRY(api->GetSymbolicDimensions(a, names, rank));
    ORT_TRY(api->ShapeInferContext_GetAttribute(context, "N", &n));
    ORT_TRY(api->ReadOpAttr(n, ORT_OP_ATTR_INT, &lengths[rank - 1], sizeof *lengths, &bytes));
    names[rank - 1] = "";
    char made_up[MOST_AXES][NAME_BYTES];
    for (size_t axis = 0; axis < rank - 1; axis++)
        if (lengths[axis] < 0 && !*names[axis]) names[axis] = unique_name(made_up[axis]);
    ORT_TRY(api->SetTensorElementType(y, element));
    ORT_TRY(api->SetDimensions(y, lengths, rank));
    ORT_TRY(api->SetSymbolicDimensions(y, names, rank));
    return api->ShapeInferContext_SetOutputTypeShape(context, 0, y);
}

static OrtStatus *ORT_API_CALL infer_shape(const OrtCustomOp *op, OrtShapeInferContext *context) {
    const OrtApi *api = ((const typed_op *)op)->api;
    OrtTensorTypeAndShapeInfo *y = NULL;
    ORT_TRY(api->CreateTensorTypeAndShapeInfo(&y));
    OrtStatus *status = describe_y(api, context, y);
    api->ReleaseTensorTypeAndShapeInfo(y);
    return status;
}

static OrtStatus *ORT_API_CALL create(const OrtCustomOp *op, const OrtApi *api,
                                      const OrtKernelInfo *info, void **out) {
    (void)op;
    kernel *made = NULL;
    OrtStatus *status = create_kernel(api, info, AS_CUSTOM_OP, &made);
    *out = made;
    return status;
}

static typed_op make_op(const OrtApi *api, ONNXTensorElementDataType element) {
    const OrtCustomOp base = {
        .version = NEEDED_API,
        .GetName = name,
        .GetExecutionProviderType = provider,
        .GetInputTypeCount = input_count,
        .GetInputType = element_type,
        .GetInputCharacteristic = presence,
        .GetInputMemoryType = memory_type,
        .GetOutputTypeCount = output_count,
        .GetOutputType = element_type,
        .GetOutputCharacteristic = presence,
        .InferOutputShapeFn = infer_shape,
        .CreateKernelV2 = create,
        .KernelComputeV2 = run_kernel,
        .KernelDestroy = destroy_kernel,
    };
    return (typed_op){base, api, element};
}

/* Sessions keep pointers into the domain, and nothing says when the last has ended. So there is
 * one, for the life of the process. */
static OrtStatus *shared_domain(const OrtApi *api, OrtCustomOpDomain **out) {
    static const ONNXTensorElementDataType elements[] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                                         ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16};
    static typed_op ops[sizeof elements / sizeof *elements];
    static OrtCustomOpDomain *domain;
    *out = domain;
    if (domain) return NULL;
    ORT_TRY(api->CreateCustomOpDomain(OP_DOMAIN, out));
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
        ops[i] = make_op(api, elements[i]);
        OrtStatus *status = api->CustomOpDomain_Add(*out, &ops[i].base);
        if (!status) continue;
        api->ReleaseCustomOpDomain(*out);
        return status;
    }
    domain = *out;
    return NULL;
}

ENTRY_POINT OrtStatus *ORT_API_CALL RegisterCustomOps(OrtSessionOptions *options,
                                                      const OrtApiBase *base);

OrtStatus *ORT_API_CALL RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const OrtApi *api = NULL;
    ORT_TRY(get_api(base, &api));
    OrtCustomOpDomain *domain = NULL;
    pthread_mutex_lock(&lock);
    OrtStatus *status = shared_domain(api, &domain);
    pthread_mutex_unlock(&lock);
    return status ? status : api->AddCustomOpDomain(options, domain);
}
