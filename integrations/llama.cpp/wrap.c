#include "integrations/llama.cpp/wrap.h"

#include "integrations/llama.cpp/cpu.h"
#include "integrations/llama.cpp/model.h"
#include "integrations/llama.cpp/placement.h"
#include "integrations/llama.cpp/stream.h"
#include "integrations/llama.cpp/weights.h"

static ggml_backend_buffer_type_t extra_types[16] = {&weights_type};

static ggml_backend_t init_backend(ggml_backend_dev_t device, const char *params) {
    forget_model();
    return new_stream(cpu.init_backend(device, params));
}

/* A program offers a weight by asking about an op on it, with an empty buffer in its place. */
static bool supports_op(ggml_backend_dev_t device, const ggml_tensor *op) {
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        const ggml_tensor *source = op->src[i];
        if (source && is_ours(source) && is_offered(op, i)) return i == 0 && wants_weight(op);
    }
    return cpu.supports_op(device, op) && !keeps_from_repacking(op);
}

/* A back end from ggml_backend_cpu_init is not wrapped, and would read packed weights as its own.
 */
static bool supports_buft(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
    return type == &weights_type ? any_stream_is_open() : cpu.supports_buft(device, type);
}

static ggml_backend_buffer_type_t *list_extra_types(ggml_backend_dev_t device) {
    (void)device;
    return extra_types;
}

static void *find(ggml_backend_reg_t reg, const char *name) {
    if (strcmp(name, "ggml_backend_dev_get_extra_bufts") == 0) return AS_ADDRESS(list_extra_types);
    if (strcmp(name, "ggml_backend_cpu_set_use_ref") == 0 && cpu.use_reference)
        return AS_ADDRESS(use_reference);
    return cpu.find(reg, name);
}

void wrap_cpu(ggml_backend_dev_t device) {
    remember_cpu(device);
    make_weights_type(device);
    for (size_t i = 0; cpu.own_types[i] && i + 2 < NBF_COUNT(extra_types); i++)
        extra_types[i + 1] = cpu.own_types[i];
    *member_of(device, DEVICE_INIT) = AS_ADDRESS(init_backend);
    *member_of(device, DEVICE_SUPPORTS_OP) = AS_ADDRESS(supports_op);
    *member_of(device, DEVICE_SUPPORTS_TYPE) = AS_ADDRESS(supports_buft);
    *member_of(cpu.reg, REG_FIND) = AS_ADDRESS(find);
}
