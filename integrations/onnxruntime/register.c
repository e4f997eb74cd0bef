/* The entry point, and the op's signature. */
#include "integrations/onnxruntime/plugin.h"

#include <pthread.h>
#include <stdio.h>

typedef struct typed_op {
    OrtCustomOp base;
    ONNXTensorElementDataType element; /* of A, the scales, the bias and Y */
} typed_op;

static const char *ORT_API_CALL name(const OrtCustomOp *op) {
    (void)op;
    return "MatMulNBits";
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

static typed_op make_op(ONNXTensorElementDataType element) {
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
        .CreateKernelV2 = create_kernel,
        .KernelComputeV2 = run_kernel,
        .KernelDestroy = destroy_kernel,
    };
    return (typed_op){base, element};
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
    ORT_TRY(api->CreateCustomOpDomain("com.microsoft", out));
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
        ops[i] = make_op(elements[i]);
        OrtStatus *status = api->CustomOpDomain_Add(*out, &ops[i].base);
        if (!status) continue;
        api->ReleaseCustomOpDomain(*out);
        return status;
    }
    domain = *out;
    return NULL;
}

__attribute__((visibility("default"))) OrtStatus *ORT_API_CALL
RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base);

OrtStatus *ORT_API_CALL RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const OrtApi *api = base->GetApi(NEEDED_API);
    if (!api) {
        char message[128];
        snprintf(message, sizeof message, "nibfold needs ONNX Runtime 1.%d or later, not %s",
                 NEEDED_API, base->GetVersionString());
        return base->GetApi(1)->CreateStatus(ORT_NOT_IMPLEMENTED, message);
    }
    OrtCustomOpDomain *domain = NULL;
    pthread_mutex_lock(&lock);
    OrtStatus *status = shared_domain(api, &domain);
    pthread_mutex_unlock(&lock);
    return status ? status : api->AddCustomOpDomain(options, domain);
}
