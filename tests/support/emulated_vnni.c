/* The VNNI loop through SIMDe, so that it is tested on CPUs that lack the instruction. */
#define NBF_THROUGH_SIMDE
#define SIMDE_NO_NATIVE
#define DOT_VECTORS 2

#include "kernels/isa/arm/neon_vectors.h"

#include <simde/x86/avx512/dpbusd.h>

#include "kernels/isa/x86/vnni.h"

static NBF_NOINLINE ints add_products(ints dot, ints a, ints b) {
    return (ints)simde_mm_dpbusd_epi32((simde__m128i)dot, (simde__m128i)a, (simde__m128i)b);
}

NBF_INLINE ints dpbusd(ints dot, ints unsigned_bytes, ints signed_bytes) {
    return add_products(dot, unsigned_bytes, signed_bytes);
}

static const nbf_kernel list[] = {ONE_ROW_KERNELS, INTEGER_KERNELS(0), {0}};

const nbf_kernels emulated_vnni_kernels = {
    .isa = NBF_ISA_AVX_VNNI, .base = &nbf_kernels_portable, .list = list};
