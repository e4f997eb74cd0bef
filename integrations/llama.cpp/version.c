/* ggml's private structs and its numbers for ops change more often than its interface's version. */
#include "integrations/llama.cpp/backend.h"

static bool same_version(void) {
    const size_t length = strlen(BUILT_FOR_GGML);
    const char *running = ggml_version();
    return strncmp(running, BUILT_FOR_GGML, length) == 0 &&
           (running[length] == '\0' || running[length] == '-');
}

/* Beside a tensor, ggml keeps a header of 32 bytes. */
static bool same_numbers(void) {
    return ggml_tensor_overhead() == sizeof(ggml_tensor) + 32 &&
           strcmp(ggml_op_name(GGML_OP_MUL_MAT), "MUL_MAT") == 0 &&
           strcmp(ggml_op_name(GGML_OP_CUSTOM), "CUSTOM") == 0;
}

/* Each of these fields follows a table of functions, so ggml finds it only if the table has kept
 * its length. Two of each struct give it room to look. */
static bool same_tables(void) {
    static struct ggml_backend_reg reg;
    static struct ggml_backend_device device[2] = {{.reg = &reg}};
    static struct ggml_backend backend[2] = {{.device = device}};
    static struct ggml_backend_buffer_type type[2] = {{.device = device}};
    static struct ggml_backend_buffer buffer[2] = {{.buft = type}};
    return ggml_backend_dev_backend_reg(device) == &reg &&
           ggml_backend_get_device(backend) == device &&
           ggml_backend_buft_get_device(type) == device &&
           ggml_backend_buffer_get_type(buffer) == type;
}

bool ggml_is_as_built(void) {
    if (same_version() && same_numbers() && same_tables()) return true;
    GGML_LOG_ERROR(NAME
                   ": this back end was built for another ggml (%s) than the one that runs (%s, "
                   "commit %s). Run scripts/llama-backend with LLAMA_CPP set to its source.\n",
                   BUILT_FOR_GGML, ggml_version(), ggml_commit());
    return false;
}
