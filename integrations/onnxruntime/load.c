/* Loading a node: its attributes, and its weights if they are constants. */
#include "integrations/onnxruntime/plugin.h"

static int64_t attribute(const OrtApi *api, const void *info, const char *name, int64_t otherwise) {
    int64_t value = 0;
    OrtStatus *absent = api->KernelInfoGetAttribute_int64(info, name, &value);
    if (!absent) return value;
    api->ReleaseStatus(absent);
    return otherwise;
}

static OrtStatus *find_inputs(kernel *self, const OrtKernelInfo *info) {
    size_t count = 0;
    ORT_TRY(self->api->KernelInfo_GetInputCount(info, &count));
    for (size_t i = 0; i < count && i < INPUT_COUNT; i++) {
        size_t name_bytes = 0;
        ORT_TRY(self->api->KernelInfo_GetInputName(info, i, NULL, &name_bytes));
        self->has_input[i] = name_bytes > 1; /* an absent input has an empty name */
    }
    return NULL;
}

/* `out` stays absent if the input is not a constant. */
static OrtStatus *read_constant(const kernel *self, const OrtKernelInfo *info, size_t index,
                                operand *out) {
    int constant = 0;
    const OrtValue *value = NULL;
    *out = (operand){0};
    if (self->has_input[index])
        ORT_TRY(self->api->KernelInfoGetConstantInput_tensor(info, index, &constant, &value));
    if (constant) ORT_TRY(read_operand(self, value, out));
    return check_input(self, index, out);
}

/* The runtime keeps f32 beside g_idx or float zero points, whatever the accuracy_level. */
static OrtStatus *takes_int8(const kernel *self, const OrtKernelInfo *info, bool *out) {
    *out = attribute(self->api, info, "accuracy_level", 0) == 4 && !self->has_input[INPUT_G_IDX];
    if (!*out || !self->has_input[INPUT_ZERO_POINTS]) return NULL;
    OrtTypeInfo *type = NULL;
    operand zeros;
    ORT_TRY(self->api->KernelInfo_GetInputTypeInfo(info, INPUT_ZERO_POINTS, &type));
    OrtStatus *status = read_type(self, type, &zeros);
    self->api->ReleaseTypeInfo(type);
    *out = zeros.buffer.type == NBF_U8;
    return status;
}

static OrtStatus *choose_precision(kernel *self, const OrtKernelInfo *info,
                                   const OrtKeyValuePairs *settings) {
    bool int8 = false;
    ORT_TRY(takes_int8(self, info, &int8));
    const char *chosen = self->api->GetKeyValue(settings, "nibfold.precision");
    if (!chosen) chosen = int8 ? "int8" : "f32";
    const char *name = NULL;
    while ((name = nbf_precision_name(self->precision)) && strcmp(chosen, name) != 0)
        self->precision++;
    if (name) return NULL;
    return refuse(self, ORT_INVALID_ARGUMENT, "nibfold.precision is \"%s\", not f32, int16 or int8",
                  chosen);
}

static void read_name(kernel *self, const OrtKernelInfo *info) {
    size_t room = sizeof self->name;
    OrtStatus *too_long = self->api->KernelInfo_GetNodeName(info, self->name, &room);
    if (too_long) self->api->ReleaseStatus(too_long);
}

static bool offers_constants(const kernel *self, const OrtKeyValuePairs *settings) {
    const char *disabled = self->api->GetKeyValue(settings, "session.disable_prepacking");
    return !disabled || strcmp(disabled, "1") != 0;
}

static OrtStatus *load(kernel *self, const OrtKernelInfo *info, const OrtKeyValuePairs *settings,
                       route way) {
    operand input;
    read_name(self, info);
    ORT_TRY(find_inputs(self, info));
    ORT_TRY(read_attributes(self, attribute, info));
    ORT_TRY(choose_precision(self, info, settings));
    ORT_TRY(read_constant(self, info, INPUT_BIAS, &input));
    nbf_buffer parts[INPUT_BIAS] = {0};
    bool constant = true;
    for (size_t i = INPUT_B; i < INPUT_BIAS; i++) {
        ORT_TRY(read_constant(self, info, i, &input));
        parts[i] = input.buffer;
        constant = constant && (input.element || !self->has_input[i]);
    }
    /* The runtime makes every kernel before it offers or frees any constant. */
    const bool later = way == AS_PROVIDER && offers_constants(self, settings);
    return constant && !later ? pack(self, parts, &self->weights) : NULL;
}

OrtStatus *create_kernel(const OrtApi *api, const OrtKernelInfo *info, route way, kernel **out) {
    OrtKeyValuePairs *settings = NULL;
    ORT_TRY(api->KernelInfo_GetConfigEntries(info, &settings));
    kernel *self = calloc(1, sizeof *self);
    if (self) self->api = api;
    OrtStatus *status = self ? load(self, info, settings, way) : no_memory(api);
    api->ReleaseKeyValuePairs(settings);
    if (status) destroy_kernel(self);
    *out = status ? NULL : self;
    return status;
}

void ORT_API_CALL destroy_kernel(void *opaque) {
    if (opaque) release_weights(opaque);
    free(opaque);
}
