#include "integrations/llama.cpp/types.h"

#include <strings.h>

static bool known[GGML_TYPE_COUNT], taken[GGML_TYPE_COUNT];

/* A fork of ggml may use a type's number for something else. */
static bool means_the_same(enum ggml_type type) {
    const char *ours = nbf_gguf_type_name((int)type), *theirs = ggml_type_name(type);
    size_t bytes = 0;
    return ours && theirs && strcasecmp(ours, theirs) == 0 &&
           nbf_gguf_size((int)type, 1, (int64_t[]){ggml_blck_size(type)}, &bytes, NULL) == NBF_OK &&
           bytes == ggml_type_size(type);
}

/* ggml multiplies floats of 16 bits and more about as fast, or with instructions for them, faster.
 */
static bool is_faster(enum ggml_type type) {
    return ggml_type_size(type) < 2 * (size_t)ggml_blck_size(type);
}

void choose_types(void) {
    for (enum ggml_type type = GGML_TYPE_F32; type < GGML_TYPE_COUNT; type++) {
        size_t bytes = 0;
        known[type] = means_the_same(type);
        taken[type] = known[type] && is_faster(type) &&
                      nbf_weights_packed_size_gguf((int)type, 1, ggml_blck_size(type), &bytes,
                                                   NULL) == NBF_OK;
    }
}

bool is_known(enum ggml_type type) { return known[type]; }

bool is_packable(const ggml_tensor *t) {
    return taken[t->type] && t->op == GGML_OP_NONE && !t->view_src && !ggml_is_empty(t) &&
           ggml_is_contiguous(t);
}

int64_t stride_in_values(const ggml_tensor *t, int axis) {
    const size_t block = ggml_type_size(t->type);
    if (t->ne[axis] == 1) return ggml_blck_size(t->type);
    if (t->nb[axis] == 0 || t->nb[axis] % block) return -1;
    return (int64_t)(t->nb[axis] / block) * ggml_blck_size(t->type);
}
