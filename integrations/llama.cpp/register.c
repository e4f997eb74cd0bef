/* The entry point. It registers no device, but changes what the CPU's own answers: our buffers are
 * offered where ggml offers its repacking, and each new back end is wrapped in a stream. So a
 * program places, counts and schedules everything as it would without us. */
#include "integrations/llama.cpp/cpu.h"
#include "integrations/llama.cpp/placement.h"
#include "integrations/llama.cpp/stream.h"
#include "integrations/llama.cpp/weights.h"

static ggml_backend_buffer_type_t extra_types[16] = {&weights_type};

static ggml_backend_t init_backend(ggml_backend_dev_t device, const char *params) {
    return new_stream(cpu.functions.init_backend(device, params));
}

/* A program offers a weight by asking about an op on it, with an empty buffer in its place. */
static bool supports_op(ggml_backend_dev_t device, const ggml_tensor *op) {
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        const ggml_tensor *source = op->src[i];
        if (source && is_ours(source) && is_offered(op, i)) return i == 0 && wants_weight(op);
    }
    return cpu.functions.supports_op(device, op);
}

/* A back end from ggml_backend_cpu_init is not wrapped, and would read packed weights as its own.
 */
static bool supports_buft(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
    return type == &weights_type ? any_stream_is_open() : cpu.functions.supports_buft(device, type);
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

static void wrap_cpu(void) {
    for (size_t i = 0; cpu.own_types[i] && i + 2 < sizeof extra_types / sizeof *extra_types; i++)
        extra_types[i + 1] = cpu.own_types[i];
    weights_type.device = cpu.device;
    cpu.device->iface.init_backend = init_backend;
    cpu.device->iface.supports_op = supports_op;
    cpu.device->iface.supports_buft = supports_buft;
    cpu.device->reg->iface.get_proc_address = find;
}

static const char *get_name(ggml_backend_reg_t reg) {
    (void)reg;
    return NAME;
}

static size_t get_device_count(ggml_backend_reg_t reg) {
    (void)reg;
    return 0;
}

__attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init(void);

ggml_backend_reg_t ggml_backend_init(void) {
    static struct ggml_backend_reg reg = {
        .api_version = GGML_BACKEND_API_VERSION,
        .iface = {.get_name = get_name, .get_device_count = get_device_count}};
    if (weights_type.device) return &reg;
    if (!ggml_is_as_built() || !read_settings() || !find_cpu()) return NULL;
    choose_types();
    wrap_cpu();
    return &reg;
}
