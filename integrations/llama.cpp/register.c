/* The entry point, and the device that it registers.
 *
 * ggml has one buffer type for a device's weights and for its results, and copies results out of
 * any that the CPU cannot read. So there are two devices. The one that llama.cpp finds holds the
 * weights. Its streams belong to a twin, whose buffers are the CPU's. */
#include "integrations/llama.cpp/claims.h"
#include "integrations/llama.cpp/stream.h"
#include "integrations/llama.cpp/threads.h"
#include "integrations/llama.cpp/weights.h"

static struct ggml_backend_device listed, twin;

static const struct ggml_backend_dev_props props = {.name = NAME,
                                                    .description = "quantized products on the CPU",
                                                    .type = GGML_BACKEND_DEVICE_TYPE_ACCEL};

static void get_props(ggml_backend_dev_t device, struct ggml_backend_dev_props *out) {
    (void)device;
    *out = props;
}

static const char *get_name(ggml_backend_dev_t device) {
    (void)device;
    return props.name;
}

static const char *get_description(ggml_backend_dev_t device) {
    (void)device;
    return props.description;
}

static enum ggml_backend_dev_type get_type(ggml_backend_dev_t device) {
    (void)device;
    return props.type;
}

static void get_memory(ggml_backend_dev_t device, size_t *free, size_t *total) {
    (void)device;
    *free = *total = 0;
}

static ggml_backend_t init_backend(ggml_backend_dev_t device, const char *params) {
    (void)device;
    (void)params;
    return new_stream(&twin);
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t device) {
    return device == &listed ? &weights_type : ggml_backend_cpu_buffer_type();
}

/* llama.cpp offers a weight by asking about an op on it, with an empty buffer in its place. */
static bool supports_op(ggml_backend_dev_t device, const ggml_tensor *op) {
    for (int i = 0; device == &listed && i < GGML_MAX_SRC; i++) {
        const ggml_tensor *source = op->src[i];
        if (source && source->buffer && source->buffer->size == 0)
            return i == 0 && wants_weight(op);
    }
    return claims(op);
}

static bool supports_buft(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
    (void)device;
    return type == &weights_type || ggml_backend_buft_is_host(type);
}

static const char *get_reg_name(ggml_backend_reg_t reg) {
    (void)reg;
    return NAME;
}

static size_t get_device_count(ggml_backend_reg_t reg) {
    (void)reg;
    return 1;
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t reg, size_t index) {
    (void)reg;
    (void)index;
    return &listed;
}

static void *get_proc_address(ggml_backend_reg_t reg, const char *name) {
    (void)reg;
    return strcmp(name, "ggml_backend_set_n_threads") == 0 ? AS_ADDRESS(set_stream_threads) : NULL;
}

__attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init(void);

ggml_backend_reg_t ggml_backend_init(void) {
    static struct ggml_backend_reg reg = {.api_version = GGML_BACKEND_API_VERSION,
                                          .iface = {.get_name = get_reg_name,
                                                    .get_device_count = get_device_count,
                                                    .get_device = get_device,
                                                    .get_proc_address = get_proc_address}};
    if (listed.reg) return &reg;
    if (!ggml_is_as_built() || !read_settings() || !find_cpu_backend()) return NULL;
    choose_types();
    twin = listed = (struct ggml_backend_device){.iface = {.get_name = get_name,
                                                           .get_description = get_description,
                                                           .get_memory = get_memory,
                                                           .get_type = get_type,
                                                           .get_props = get_props,
                                                           .init_backend = init_backend,
                                                           .get_buffer_type = get_buffer_type,
                                                           .supports_op = supports_op,
                                                           .supports_buft = supports_buft},
                                                 .reg = &reg};
    weights_type.device = &listed;
    return &reg;
}
