#include "integrations/llama.cpp/placement.h"

#include "integrations/llama.cpp/claims.h"
#include "integrations/llama.cpp/cpu.h"
#include "integrations/llama.cpp/model.h"
#include "integrations/llama.cpp/types.h"

#include <stdio.h>

/* A run that only measures memory has empty buffers too, but its ops are in a graph, which names
 * them. */
bool is_offered(const ggml_tensor *op, int source) {
    return !*op->name && ggml_backend_buffer_get_size(root_of(op->src[source])->buffer) == 0;
}

/* Asks about the op as if its weight were in a buffer of that type. */
static bool would(bool (*ask)(ggml_backend_dev_t, const ggml_tensor *), ggml_backend_dev_t device,
                  const ggml_tensor *op, ggml_backend_buffer_type_t type) {
    record buffer = {0};
    *member_of(&buffer, BUFFER_TYPE) = type;
    ggml_tensor question = *op, weight = *op->src[0];
    weight.buffer = &buffer;
    question.src[0] = &weight;
    return ask(device, &question);
}

static bool ggml_would_repack(const ggml_tensor *op) {
    for (ggml_backend_buffer_type_t *type = cpu.own_types; *type; type++)
        if (would(cpu.supports_op, cpu.device, op, *type)) return true;
    return false;
}

/* ggml sends a weight to a GPU for a long prompt, unless it has repacked it. The op that is offered
 * has a long prompt. An embedding is left too, since the output layer may be on the GPU. */
static bool is_for_a_gpu(const ggml_tensor *op) {
    ggml_backend_buffer_type_t plain = ggml_backend_cpu_buffer_type();
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        if (!is_gpu(device)) continue;
        if (op->op == ggml.get_rows) return true;
        if (would(ggml_backend_dev_supports_op, device, op, plain) &&
            would(ggml_backend_dev_offload_op, device, op, plain))
            return !ggml_would_repack(op);
    }
    return false;
}

typedef struct verdict {
    enum { PACKED, IN_PLACE, LEFT } place;
    const char *reason;
} verdict;

/* A quarter of the memory is left for the context. Weights that would grow by over 5% need plain
 * room: if the whole model grew as much, it would take half. */
static bool fits(enum ggml_type type) {
    const double share = loading_model().share, growth = growth_of(type);
    return growth > 1.05 ? share * growth <= 0.5 : share <= 0.75;
}

/* With NUMA, each page of a mapped file goes to the node of the thread that multiplies by it. A
 * model that does not fit is not packed in part, which would crowd the rest out of the cache. */
static verdict best_place(const ggml_tensor *op) {
    if (!is_packable(op->src[0])) return (verdict){LEFT, "its type"};
    if (!nibfold_can_multiply(op)) return (verdict){LEFT, "its use"};
    if (chosen.pack != PACK_AUTO)
        return (verdict){chosen.pack == PACK_ALWAYS ? PACKED : IN_PLACE, "NIBFOLD_PACK"};
    if (cpu_is_numa()) return (verdict){LEFT, "NUMA"};
    if (!fits(op->src[0]->type)) return (verdict){IN_PLACE, "lack of memory"};
    if (!is_product(op) && loading_model().has_own_output)
        return (verdict){IN_PLACE, "want of gain"};
    return (verdict){is_for_a_gpu(op) ? IN_PLACE : PACKED, "a GPU"};
}

/* Floats of 16 bits do not run in place. */
static verdict place(const ggml_tensor *op) {
    const verdict v = best_place(op);
    return v.place == IN_PLACE && is_half(op->src[0]->type) ? (verdict){LEFT, v.reason} : v;
}

/* Taking the embedding keeps a model that ties it to the output layer from having two copies. */
bool wants_weight(const ggml_tensor *op) {
    const ggml_tensor *w = op->src[0];
    if (!is_product(op) && (op->op != ggml.get_rows || strcmp(w->name, "token_embd.weight") != 0))
        return false;
    const verdict v = place(op);
    if (v.place != PACKED && chosen.log)
        fprintf(stderr, NAME ": %s (%s) is left %s, for %s\n", w->name, ggml_type_name(w->type),
                v.place == LEFT ? "to ggml" : "in place", v.reason);
    return v.place == PACKED;
}

bool keeps_from_repacking(const ggml_tensor *op) {
    if (!is_product(op) || !root_of(op->src[0])->buffer || !is_offered(op, 0)) return false;
    ggml_backend_buffer_type_t offered = ggml_backend_buffer_get_type(root_of(op->src[0])->buffer);
    for (ggml_backend_buffer_type_t *type = cpu.own_types; *type; type++)
        if (*type == offered) return place(op).place == IN_PLACE;
    return false;
}
