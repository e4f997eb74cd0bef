#include "integrations/llama.cpp/cpu.h"

original_cpu cpu;

void remember_cpu(ggml_backend_dev_t device) {
    static ggml_backend_buffer_type_t none[1];
    ggml_backend_buffer_type_t *(*list_types)(ggml_backend_dev_t) = NULL;
    cpu.device = device;
    cpu.reg = ggml_backend_dev_backend_reg(device);
    *(void **)&cpu.init_backend = *member_of(device, DEVICE_INIT);
    *(void **)&cpu.supports_op = *member_of(device, DEVICE_SUPPORTS_OP);
    *(void **)&cpu.supports_buft = *member_of(device, DEVICE_SUPPORTS_TYPE);
    *(void **)&cpu.find = *member_of(cpu.reg, REG_FIND);
    *(void **)&list_types = cpu.find(cpu.reg, "ggml_backend_dev_get_extra_bufts");
    *(void **)&cpu.use_reference = cpu.find(cpu.reg, "ggml_backend_cpu_set_use_ref");
    *(void **)&cpu.is_numa = cpu.find(cpu.reg, "ggml_backend_cpu_is_numa");
    const feature *(*list_features)(ggml_backend_reg_t) = NULL;
    *(void **)&list_features = cpu.find(cpu.reg, "ggml_backend_get_features");
    cpu.features = list_features ? list_features(cpu.reg) : NULL;
    cpu.own_types = list_types ? list_types(cpu.device) : none;
}

bool cpu_may_use(const char *name) {
    const feature *f = cpu.features;
    while (f && f->name && strcmp(f->name, name) != 0) f++;
    return !f || f->name;
}

bool cpu_is_numa(void) { return cpu.is_numa && cpu.is_numa(); }
