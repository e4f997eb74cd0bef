/* The instruction sets of this build. */
#ifndef NBF_REGISTRY_H
#define NBF_REGISTRY_H

#include "kernels/kernel.h"

/* The kernels of `isa`, or the best that run on a CPU with `features`. NULL if there are none. */
const nbf_kernels *nbf_find_kernels(nbf_isa isa, unsigned features);

/* The same for this CPU, or else a message. */
nbf_status nbf_require_kernels(nbf_isa isa, const nbf_kernels **kernels, nbf_error *error);

/* The same, or the nearest base of those that has attention. */
nbf_status nbf_require_attention(nbf_isa isa, const nbf_kernels **kernels, nbf_error *error);

static inline const nbf_gguf_kernels *nbf_gguf_kernels_of(const nbf_kernels *kernels) {
    while (!kernels->gguf) kernels = kernels->base;
    return kernels->gguf;
}

#endif
