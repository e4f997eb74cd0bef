#include "integrations/llama.cpp/placement.h"

#include "integrations/llama.cpp/claims.h"
#include "integrations/llama.cpp/cpu.h"
#include "integrations/llama.cpp/types.h"

#include <stdio.h>

/* A run that only measures memory has empty buffers too, but its ops are in a graph. */
bool is_offered(const ggml_tensor *op, int source) {
    return root_of(op->src[source])->buffer->size == 0 && !(op->flags & GGML_TENSOR_FLAG_COMPUTE);
}

/* Asks about the op as if its weight were in a buffer of that type. */
static bool would(bool (*ask)(ggml_backend_dev_t, const ggml_tensor *), ggml_backend_dev_t device,
                  const ggml_tensor *op, ggml_backend_buffer_type_t type) {
    struct ggml_backend_buffer buffer = {.buft = type};
    ggml_tensor question = *op, weight = *op->src[0];
    weight.buffer = &buffer;
    question.src[0] = &weight;
    return ask(device, &question);
}

static bool ggml_would_repack(const ggml_tensor *op) {
    for (ggml_backend_buffer_type_t *type = cpu.own_types; *type; type++)
        if (would(cpu.functions.supports_op, cpu.device, op, *type)) return true;
    return false;
}

/* ggml sends a weight to a GPU for a long prompt, unless it has repacked it. The op that is offered
 * has a long prompt. An embedding is left too, since the output layer may be on the GPU. */
static bool is_for_a_gpu(const ggml_tensor *op) {
    ggml_backend_buffer_type_t plain = ggml_backend_cpu_buffer_type();
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        if (!is_gpu(device)) continue;
        if (op->op == GGML_OP_GET_ROWS) return true;
        if (would(ggml_backend_dev_supports_op, device, op, plain) &&
            would(ggml_backend_dev_offload_op, device, op, plain))
            return !ggml_would_repack(op);
    }
    return false;
}

/* With NUMA, each page of a mapped file goes to the node of the thread that multiplies by it. */
static const char *reason_to_leave(const ggml_tensor *op) {
    if (!is_packable(op->src[0])) return "its type";
    if (!nibfold_can_multiply(op)) return "its use";
    if (chosen.always_pack) return NULL;
    if (cpu_is_numa()) return "NUMA";
    return is_for_a_gpu(op) ? "a GPU" : NULL;
}

/* Taking the embedding keeps a model that ties it to the output layer from having two copies. */
bool wants_weight(const ggml_tensor *op) {
    const bool embedding =
        op->op == GGML_OP_GET_ROWS && strcmp(op->src[0]->name, "token_embd.weight") == 0;
    if (!is_product(op) && !embedding) return false;
    const char *reason = reason_to_leave(op);
    if (reason && chosen.log)
        fprintf(stderr, NAME ": %s (%s) is left to ggml, for %s\n", op->src[0]->name,
                ggml_type_name(op->src[0]->type), reason);
    return !reason;
}
