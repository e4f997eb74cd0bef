/* VNNI on 32 registers of 256 bits, for hosts that keep 512-bit code off their cores. */
#define DOT_VECTORS 2

#include "kernels/isa/x86/avx2_vectors.h"
#include "kernels/isa/x86/vnni.h"

NBF_INLINE ints dpbusd(ints dot, ints unsigned_bytes, ints signed_bytes) {
    return (ints)_mm256_dpbusd_epi32((__m256i)dot, (__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

static const nbf_kernel list[] = {ONE_ROW_KERNELS, INTEGER_KERNELS(0), {0}};

const nbf_kernels nbf_kernels_avx512_vl = {.isa = NBF_ISA_AVX512_VL,
                                           .needs = NBF_CPU_AVX2 | NBF_CPU_AVX512,
                                           .base = &nbf_kernels_avx2,
                                           .list = list};
