#include "integrations/onnxruntime/values.h"

#include <stdio.h>

static nbf_type type_of(ONNXTensorElementDataType element) {
    switch (element) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return NBF_F32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return NBF_F16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return NBF_I8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return NBF_U8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4: return NBF_I4;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4: return NBF_U4;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2: return NBF_I2;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2: return NBF_U2;
    default: return NBF_TYPE_DEFAULT;
    }
}

static void make_absent(operand *x) {
    x->buffer = (nbf_buffer){0};
    x->element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    x->rank = 0;
}

static OrtStatus *check_rank(const site *at, size_t rank) {
    return rank > MOST_AXES ? refuse(at, ORT_NOT_IMPLEMENTED, "an input has rank %zu", rank) : NULL;
}

OrtStatus *read_type(const site *at, const OrtTypeInfo *type, operand *out) {
    const OrtTensorTypeAndShapeInfo *info = NULL;
    size_t rank = 0;
    make_absent(out);
    if (type) ORT_TRY(at->api->CastTypeInfoToTensorInfo(type, &info));
    if (!info) return NULL;
    ORT_TRY(at->api->GetTensorElementType(info, &out->element));
    ORT_TRY(at->api->GetDimensionsCount(info, &rank));
    ORT_TRY(check_rank(at, rank));
    out->rank = rank;
    out->buffer.type = type_of(out->element);
    return at->api->GetDimensions(info, out->shape, rank);
}

OrtStatus *read_value(const site *at, const OrtValue *value, operand *out) {
    const int64_t *shape = NULL;
    size_t rank = 0;
    make_absent(out);
    if (!value) return NULL;
    ORT_TRY(
        at->api->GetTensorElementTypeAndShapeDataReference(value, &out->element, &shape, &rank));
    ORT_TRY(check_rank(at, rank));
    for (; out->rank < rank; out->rank++) out->shape[out->rank] = shape[out->rank];
    out->buffer.type = type_of(out->element);
    ORT_TRY(at->api->GetTensorSizeInBytes(value, &out->buffer.bytes));
    return at->api->GetTensorData(value, &out->buffer.data);
}

OrtStatus *read_input(const site *at, const OrtKernelContext *context, size_t index, operand *out) {
    const OrtValue *value = NULL;
    size_t count = 0;
    make_absent(out);
    ORT_TRY(at->api->KernelContext_GetInputCount(context, &count));
    if (index < count) ORT_TRY(at->api->KernelContext_GetInput(context, index, &value));
    return read_value(at, value, out);
}

OrtStatus *make_output(const site *at, OrtKernelContext *context, size_t index,
                       const int64_t *shape, size_t rank, void **data) {
    OrtValue *output = NULL;
    ORT_TRY(at->api->KernelContext_GetOutput(context, index, shape, rank, &output));
    return at->api->GetTensorMutableData(output, data);
}

bool has_shape(const operand *x, const int64_t *shape, size_t rank) {
    return x->rank == rank && memcmp(x->shape, shape, rank * sizeof *shape) == 0;
}

OrtStatus *check_shape(const site *at, const char *name, const operand *x, const int64_t *shape,
                       size_t rank) {
    if (!x->element || has_shape(x, shape, rank)) return NULL;
    char lengths[MOST_AXES * 24] = "", *end = lengths;
    for (size_t i = 0; i < rank; i++)
        end += snprintf(end, 24, i ? ", %" PRId64 : "%" PRId64, shape[i]);
    return refuse(at, ORT_INVALID_ARGUMENT, "%s does not have the shape [%s]", name, lengths);
}
