#include "kernels/registry/registry.h"

/* Best first. */
static const nbf_kernels *const registry[] = {
#if defined(__x86_64__)
    &nbf_kernels_avx512,   &nbf_kernels_avx512_vl, &nbf_kernels_avx_vnni, &nbf_kernels_avx2,
#elif defined(__aarch64__)
    &nbf_kernels_neon_i8mm,
    &nbf_kernels_neon_dotprod,
    &nbf_kernels_neon,
#endif
#ifdef NBF_HAVE_SIMDE
    &nbf_kernels_portable,
#endif
    &nbf_kernels_scalar,
};

const nbf_kernels *nbf_find_kernels(nbf_isa isa, unsigned features) {
    for (size_t i = 0; i < NBF_COUNT(registry); i++)
        if ((isa == NBF_ISA_BEST || isa == registry[i]->isa) && !(registry[i]->needs & ~features))
            return registry[i];
    return NULL;
}

nbf_status nbf_require_kernels(nbf_isa isa, const nbf_kernels **kernels, nbf_error *error) {
    if (!nbf_isa_name(isa))
        return NBF_FAIL(error, NBF_INVALID, "%d is not an instruction set", (int)isa);
    *kernels = nbf_find_kernels(isa, nbf_cpu_features());
    if (*kernels) return NBF_OK;
    return NBF_FAIL(error, NBF_UNSUPPORTED, "this CPU or build lacks %s; its best is %s",
                    nbf_isa_name(isa), nbf_isa_name(nbf_isa_best()));
}

nbf_status nbf_require_attention(nbf_isa isa, const nbf_kernels **kernels, nbf_error *error) {
    NBF_TRY(nbf_require_kernels(isa, kernels, error));
    while (!(*kernels)->attention) *kernels = (*kernels)->base;
    return NBF_OK;
}

bool nbf_isa_available(nbf_isa isa) { return nbf_find_kernels(isa, nbf_cpu_features()) != NULL; }

nbf_isa nbf_isa_best(void) { return nbf_find_kernels(NBF_ISA_BEST, nbf_cpu_features())->isa; }

const char *nbf_isa_name(nbf_isa isa) {
    static const char *const names[] = {
        [NBF_ISA_BEST] = "best",
        [NBF_ISA_SCALAR] = "scalar",
        [NBF_ISA_PORTABLE] = "portable",
        [NBF_ISA_AVX2] = "avx2",
        [NBF_ISA_AVX_VNNI] = "avx-vnni",
        [NBF_ISA_AVX512_VL] = "avx512-vl",
        [NBF_ISA_AVX512] = "avx512",
        [NBF_ISA_NEON] = "neon",
        [NBF_ISA_NEON_DOTPROD] = "neon-dotprod",
        [NBF_ISA_NEON_I8MM] = "neon-i8mm",
    };
    return (size_t)isa < NBF_COUNT(names) ? names[isa] : NULL;
}
