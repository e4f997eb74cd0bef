/* test-backend-ops keeps its tensors in a device's own buffers. So this module loads the back end,
 * which NIBFOLD_BACKEND names, and adds a twin of the CPU's device whose buffers are nibfold's. */
#include <ggml-backend-impl.h>

#include <stdlib.h>

static struct ggml_backend_device twin;
static ggml_backend_dev_t cpu;

static const char *get_name(ggml_backend_dev_t device) {
    (void)device;
    return "packing";
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t device) {
    ggml_backend_dev_get_extra_bufts_t list = NULL;
    *(void **)&list =
        ggml_backend_reg_get_proc_address(device->reg, "ggml_backend_dev_get_extra_bufts");
    return list(cpu)[0];
}

static ggml_backend_t init_backend(ggml_backend_dev_t device, const char *params) {
    ggml_backend_t backend = ggml_backend_dev_init(cpu, params);
    backend->device = device;
    return backend;
}

/* Only what the back end would pack, so that a case which passes has run on nibfold. */
static bool supports_op(ggml_backend_dev_t device, const struct ggml_tensor *op) {
    if (op->op != GGML_OP_MUL_MAT && op->op != GGML_OP_MUL_MAT_ID) return true;
    struct ggml_tensor *weight = op->src[0]->view_src ? op->src[0]->view_src : op->src[0];
    struct ggml_tensor question = *op, offered = *op->src[0], root = *weight;
    struct ggml_backend_buffer empty = {.buft = get_buffer_type(device)};
    root.buffer = offered.buffer = &empty;
    if (offered.view_src) offered.view_src = &root;
    question.src[0] = &offered;
    question.name[0] = '\0';
    return ggml_backend_dev_supports_op(cpu, &question);
}

ggml_backend_reg_t ggml_backend_init(void) {
    ggml_backend_reg_t reg = ggml_backend_load(getenv("NIBFOLD_BACKEND"));
    if (!reg) return NULL;
    cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    twin = *cpu;
    twin.iface.get_name = get_name;
    twin.iface.get_buffer_type = get_buffer_type;
    twin.iface.init_backend = init_backend;
    twin.iface.supports_op = supports_op;
    ggml_backend_device_register(&twin);
    return reg;
}
