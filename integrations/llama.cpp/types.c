#include "integrations/llama.cpp/types.h"

#include "integrations/llama.cpp/cpu.h"

#include <stdatomic.h>
#include <strings.h>

typedef enum standing { UNASKED, UNKNOWN, KNOWN, TAKEN } standing;

/* A fork of ggml may use a type's number for something else. */
static bool means_the_same(enum ggml_type type) {
    const char *ours = nbf_gguf_type_name((int)type), *theirs = ggml_type_name(type);
    size_t bytes = 0;
    return ours && theirs && strcasecmp(ours, theirs) == 0 &&
           nbf_gguf_size((int)type, 1, (int64_t[]){ggml_blck_size(type)}, &bytes, NULL) == NBF_OK &&
           bytes == ggml_type_size(type);
}

/* Floats of 16 bits are ours unless ggml has wider vectors, or does arithmetic in f16. */
static bool is_faster(enum ggml_type type) {
    if (!is_half(type)) return type != GGML_TYPE_F32;
    if (type == GGML_TYPE_F16 && cpu_may_use("FP16_VA")) return false;
    return (chosen.isa ? chosen.isa : nbf_isa_best()) == NBF_ISA_AVX512 || !cpu_may_use("AVX512");
}

/* Only a tensor shows that a number is one of this ggml's types. */
static standing standing_of(enum ggml_type type) {
    static _Atomic(standing) standings[256];
    if (type >= NBF_COUNT(standings)) return UNKNOWN;
    if (standings[type] != UNASKED) return standings[type];
    size_t bytes = 0;
    const bool known = means_the_same(type);
    const bool taken =
        known && is_faster(type) &&
        nbf_weights_packed_size_gguf((int)type, 1, ggml_blck_size(type), &bytes, NULL) == NBF_OK;
    return standings[type] = taken ? TAKEN : known ? KNOWN : UNKNOWN;
}

bool is_known(enum ggml_type type) { return standing_of(type) >= KNOWN; }

bool is_packable(const ggml_tensor *t) {
    return standing_of(t->type) == TAKEN && t->op == GGML_OP_NONE && !t->view_src &&
           !ggml_is_empty(t) && ggml_is_contiguous(t);
}

size_t packed_size(const ggml_tensor *t) {
    size_t size = 0;
    if (is_packable(t))
        nbf_weights_packed_size_gguf((int)t->type + NBF_GGUF_EXPANDED, ggml_nrows(t), t->ne[0],
                                     &size, NULL);
    return size;
}

double growth_of(enum ggml_type type) {
    const int side = 4096;
    size_t size = 0;
    nbf_weights_packed_size_gguf((int)type + NBF_GGUF_EXPANDED, side, side, &size, NULL);
    return (double)size / side / (double)ggml_row_size(type, side);
}

int64_t stride_in_values(const ggml_tensor *t, int axis) {
    const size_t block = ggml_type_size(t->type);
    if (t->ne[axis] == 1) return ggml_blck_size(t->type);
    if (t->nb[axis] == 0 || t->nb[axis] % block) return -1;
    return (int64_t)(t->nb[axis] / block) * ggml_blck_size(t->type);
}
