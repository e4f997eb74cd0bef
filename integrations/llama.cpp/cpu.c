#include "integrations/llama.cpp/cpu.h"

original_cpu cpu;

bool find_cpu(void) {
    static ggml_backend_buffer_type_t none[1];
    cpu.device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (!cpu.device) {
        GGML_LOG_ERROR(NAME ": ggml's CPU back end must be loaded first\n");
        return false;
    }
    ggml_backend_reg_t reg = cpu.device->reg;
    ggml_backend_dev_get_extra_bufts_t list_types = NULL;
    cpu.functions = cpu.device->iface;
    cpu.find = reg->iface.get_proc_address;
    *(void **)&list_types = cpu.find(reg, "ggml_backend_dev_get_extra_bufts");
    *(void **)&cpu.use_reference = cpu.find(reg, "ggml_backend_cpu_set_use_ref");
    cpu.own_types = list_types ? list_types(cpu.device) : none;
    return true;
}

bool cpu_is_numa(void) {
    bool (*is_numa)(void) = NULL;
    *(void **)&is_numa = cpu.find(cpu.device->reg, "ggml_backend_cpu_is_numa");
    return is_numa && is_numa();
}
