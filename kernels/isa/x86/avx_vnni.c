/* VNNI on 16 registers of 256 bits. */
#define DOT_VECTORS 1

#include "kernels/isa/x86/avx2_vectors.h"
#include "kernels/isa/x86/vnni.h"

NBF_INLINE ints dpbusd(ints dot, ints unsigned_bytes, ints signed_bytes) {
    return (ints)_mm256_dpbusd_avx_epi32((__m256i)dot, (__m256i)unsigned_bytes,
                                         (__m256i)signed_bytes);
}

static const nbf_kernel list[] = {ONE_ROW_KERNELS, INTEGER_KERNELS(0), {0}};

const nbf_kernels nbf_kernels_avx_vnni = {.isa = NBF_ISA_AVX_VNNI,
                                          .needs = NBF_CPU_AVX2 | NBF_CPU_AVX_VNNI,
                                          .base = &nbf_kernels_avx2,
                                          .list = list};
