/* Between the runtime's tensors and statuses and ours. */
#include "integrations/onnxruntime/plugin.h"

#include <stdarg.h>
#include <stdio.h>

OrtStatus *get_api(const OrtApiBase *base, const OrtApi **out) {
    *out = base->GetApi(NEEDED_API);
    if (*out) return NULL;
    char message[128];
    snprintf(message, sizeof message, "nibfold needs ONNX Runtime 1.%d or later, not %s",
             NEEDED_API, base->GetVersionString());
    return base->GetApi(1)->CreateStatus(ORT_NOT_IMPLEMENTED, message);
}

OrtStatus *no_memory(const OrtApi *api) {
    return api->CreateStatus(ORT_FAIL, "nibfold: out of memory");
}

OrtStatus *refuse(const kernel *self, OrtErrorCode code, const char *format, ...) {
    char message[1200];
    const size_t used =
        (size_t)snprintf(message, sizeof message, "nibfold: MatMulNBits node \"%s\": ", self->name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - used, format, arguments);
    va_end(arguments);
    return self->api->CreateStatus(code, message);
}

OrtStatus *status_of(const kernel *self, nbf_status status, const nbf_error *error) {
    if (status == NBF_OK) return NULL;
    const OrtErrorCode code = status == NBF_INVALID       ? ORT_INVALID_ARGUMENT
                              : status == NBF_UNSUPPORTED ? ORT_NOT_IMPLEMENTED
                                                          : ORT_FAIL;
    return refuse(self, code, "%s", error->message);
}

static nbf_type type_of(ONNXTensorElementDataType element) {
    switch (element) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return NBF_F32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return NBF_F16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return NBF_U8;
    default: return NBF_TYPE_DEFAULT;
    }
}

static OrtStatus *read_shape(const kernel *self, const OrtTensorTypeAndShapeInfo *info,
                             operand *out) {
    ORT_TRY(self->api->GetTensorElementType(info, &out->element));
    ORT_TRY(self->api->GetDimensionsCount(info, &out->rank));
    if (out->rank > MOST_AXES)
        return refuse(self, ORT_NOT_IMPLEMENTED, "an input has rank %zu", out->rank);
    out->buffer.type = type_of(out->element);
    return self->api->GetDimensions(info, out->shape, out->rank);
}

OrtStatus *read_type(const kernel *self, const OrtTypeInfo *type, operand *out) {
    const OrtTensorTypeAndShapeInfo *info = NULL;
    *out = (operand){0};
    ORT_TRY(self->api->CastTypeInfoToTensorInfo(type, &info));
    return info ? read_shape(self, info, out) : NULL;
}

OrtStatus *read_operand(const kernel *self, const OrtValue *value, operand *out) {
    OrtTensorTypeAndShapeInfo *info = NULL;
    ORT_TRY(self->api->GetTensorTypeAndShape(value, &info));
    OrtStatus *status = read_shape(self, info, out);
    self->api->ReleaseTensorTypeAndShapeInfo(info);
    ORT_TRY(status);
    ORT_TRY(self->api->GetTensorSizeInBytes(value, &out->buffer.bytes));
    return self->api->GetTensorData(value, &out->buffer.data);
}
