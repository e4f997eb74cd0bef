/* A custom op that takes the place of ONNX Runtime's com.microsoft MatMulNBits. */
#ifndef NBF_ONNXRUNTIME_PLUGIN_H
#define NBF_ONNXRUNTIME_PLUGIN_H

#include <nibfold/nibfold.h>

#include <onnxruntime_c_api.h>

/* The oldest API that lets a kernel read the session's settings. */
enum { NEEDED_API = 24 };

enum { INPUT_A, INPUT_B, INPUT_SCALES, INPUT_ZERO_POINTS, INPUT_G_IDX, INPUT_BIAS, INPUT_COUNT };

#define ORT_TRY(call) \
    do { \
        OrtStatus *ort_tried = (call); \
        if (ort_tried) return ort_tried; \
    } while (0)

/* One node. Nothing in it changes after loading, so runs may overlap. */
typedef struct kernel {
    const OrtApi *api;
    char name[128];
    nbf_weights *weights;
    int64_t n, k;
    nbf_precision precision;
} kernel;

/* A tensor of the runtime's. `buffer.data` is NULL if the input is absent. */
typedef struct operand {
    nbf_buffer buffer;
    ONNXTensorElementDataType element;
    size_t rank;
    int64_t shape[64];
} operand;

OrtStatus *read_operand(const kernel *self, const OrtValue *value, operand *out);

__attribute__((format(printf, 3, 4))) OrtStatus *refuse(const kernel *self, OrtErrorCode code,
                                                        const char *format, ...);

/* NULL for NBF_OK. */
OrtStatus *status_of(const kernel *self, nbf_status status, const nbf_error *error);

OrtStatus *ORT_API_CALL create_kernel(const OrtCustomOp *op, const OrtApi *api,
                                      const OrtKernelInfo *info, void **out);
OrtStatus *ORT_API_CALL run_kernel(void *opaque, OrtKernelContext *context);
void ORT_API_CALL destroy_kernel(void *opaque);

#endif
