/* Loading a node: its weights are imported and packed once. */
#include "integrations/onnxruntime/plugin.h"

#include <inttypes.h>

static int64_t attribute(const kernel *self, const OrtKernelInfo *info, const char *name,
                         int64_t otherwise) {
    int64_t value = 0;
    OrtStatus *absent = self->api->KernelInfoGetAttribute_int64(info, name, &value);
    if (!absent) return value;
    self->api->ReleaseStatus(absent);
    return otherwise;
}

static OrtStatus *read_constant(const kernel *self, const OrtKernelInfo *info, size_t index,
                                const char *name, operand *out) {
    size_t inputs = 0, name_bytes = 0;
    *out = (operand){0};
    ORT_TRY(self->api->KernelInfo_GetInputCount(info, &inputs));
    if (index < inputs) ORT_TRY(self->api->KernelInfo_GetInputName(info, index, NULL, &name_bytes));
    if (name_bytes <= 1) return NULL; /* an absent input has an empty name */
    int constant = 0;
    const OrtValue *value = NULL;
    ORT_TRY(self->api->KernelInfoGetConstantInput_tensor(info, index, &constant, &value));
    if (constant) return read_operand(self, value, out);
    if (index == INPUT_BIAS) return NULL; /* it is read at each run anyway */
    return refuse(self, ORT_NOT_IMPLEMENTED, "%s is not a constant, so it cannot be packed at load",
                  name);
}

static OrtStatus *choose_precision(kernel *self, const OrtKernelInfo *info) {
    OrtKeyValuePairs *settings = NULL;
    ORT_TRY(self->api->KernelInfo_GetConfigEntries(info, &settings));
    const char *chosen = self->api->GetKeyValue(settings, "nibfold.precision");
    if (!chosen) chosen = attribute(self, info, "accuracy_level", 0) == 4 ? "int8" : "f32";
    const char *name = NULL;
    while ((name = nbf_precision_name(self->precision)) && strcmp(chosen, name) != 0)
        self->precision++;
    OrtStatus *status = name
                            ? NULL
                            : refuse(self, ORT_INVALID_ARGUMENT,
                                     "nibfold.precision is \"%s\", not f32, int16 or int8", chosen);
    self->api->ReleaseKeyValuePairs(settings);
    return status;
}

static OrtStatus *describe_weight(const kernel *self, const OrtKernelInfo *info, nbf_foreign *f) {
    static const char *const names[INPUT_COUNT] = {"A",           "B",     "scales",
                                                   "zero_points", "g_idx", "bias"};
    operand inputs[INPUT_COUNT];
    for (size_t i = INPUT_B; i < INPUT_COUNT; i++)
        ORT_TRY(read_constant(self, info, i, names[i], &inputs[i]));
    const int64_t bits = attribute(self, info, "bits", 4),
                  block = attribute(self, info, "block_size", 0);
    if (bits < 1 || bits > 8 || block < 1)
        return refuse(self, ORT_INVALID_ARGUMENT, "bits is %" PRId64 " and block_size %" PRId64,
                      bits, block);
    if (attribute(self, info, "weight_prepacked", 0))
        return refuse(self, ORT_NOT_IMPLEMENTED, "its weight is prepacked for another provider");
    const operand *zeros = &inputs[INPUT_ZERO_POINTS], *bias = &inputs[INPUT_BIAS];
    if (zeros->element && !zeros->buffer.type)
        return refuse(self, ORT_NOT_IMPLEMENTED,
                      "zero_points has ONNX type %d, neither uint8 nor a float",
                      (int)zeros->element);
    if (bias->element && (bias->rank != 1 || bias->shape[0] != self->n))
        return refuse(self, ORT_INVALID_ARGUMENT, "bias is not a vector of N = %" PRId64, self->n);
    *f = (nbf_foreign){.size = sizeof *f,
                       .scheme = NBF_SCHEME_MATMULNBITS,
                       .bits = (int)bits,
                       .n = self->n,
                       .k = self->k,
                       .block = block,
                       .codes = inputs[INPUT_B].buffer,
                       .scales = inputs[INPUT_SCALES].buffer,
                       .offsets = zeros->buffer,
                       .groups = inputs[INPUT_G_IDX].buffer};
    return NULL;
}

static OrtStatus *load(kernel *self, const OrtKernelInfo *info) {
    size_t room = sizeof self->name;
    OrtStatus *too_long = self->api->KernelInfo_GetNodeName(info, self->name, &room);
    if (too_long) self->api->ReleaseStatus(too_long);
    self->n = attribute(self, info, "N", 0);
    self->k = attribute(self, info, "K", 0);
    nbf_foreign weight;
    ORT_TRY(choose_precision(self, info));
    ORT_TRY(describe_weight(self, info, &weight));

    nbf_error error = NBF_INIT(nbf_error);
    nbf_tensor tensor = NBF_INIT(nbf_tensor);
    nbf_status status = nbf_import_compact(&weight, &tensor, &error);
    if (status == NBF_OK) status = nbf_weights_pack(&tensor, NULL, &self->weights, &error);
    nbf_tensor_release(&tensor);
    return status_of(self, status, &error);
}

OrtStatus *ORT_API_CALL create_kernel(const OrtCustomOp *op, const OrtApi *api,
                                      const OrtKernelInfo *info, void **out) {
    (void)op;
    kernel *self = calloc(1, sizeof *self);
    if (!self) return api->CreateStatus(ORT_FAIL, "nibfold: out of memory");
    self->api = api;
    OrtStatus *status = load(self, info);
    if (status) destroy_kernel(self);
    *out = status ? NULL : self;
    return status;
}

void ORT_API_CALL destroy_kernel(void *opaque) {
    kernel *self = opaque;
    if (self) nbf_weights_destroy(self->weights);
    free(self);
}
