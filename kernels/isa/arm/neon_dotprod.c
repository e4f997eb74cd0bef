/* NEON with sdot, as on Apple M1 and Neoverse N1. */
#define DOT_VECTORS 2
#define PRODUCTS SIGNED_PRODUCTS

#include "kernels/isa/arm/neon_vectors.h"
#include "kernels/loops/gguf/few_rows.h"
#include "kernels/loops/gguf/pack.h"
#include "kernels/loops/integer_kernels.h"

NBF_INLINE ints sdot(ints dot, ints codes, int8x16_t x, const int lane) {
    switch (lane) {
    case 0: return (ints)vdotq_laneq_s32((int32x4_t)dot, (int8x16_t)codes, x, 0);
    case 1: return (ints)vdotq_laneq_s32((int32x4_t)dot, (int8x16_t)codes, x, 1);
    case 2: return (ints)vdotq_laneq_s32((int32x4_t)dot, (int8x16_t)codes, x, 2);
    default: return (ints)vdotq_laneq_s32((int32x4_t)dot, (int8x16_t)codes, x, 3);
    }
}

NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_octets *x,
                          const int32_t *compensation, dot_variant variant, int slots) {
    NBF_UNROLL
    for (int q = 0; q < variant.quads; q++) {
        const int8x16_t both_slots = (int8x16_t)load_ints(x[q / 2]);
        NBF_UNROLL
        for (int slot = 0; slot < slots; slot++) {
            const ints first = splat_int(variant.compensated ? compensation[slot] : 0);
            NBF_UNROLL
            for (int v = 0; v < DOT_VECTORS; v++)
                dot[slot][v] = sdot(q ? dot[slot][v] : first, w->quad[v][variant.first + q],
                                    both_slots, 2 * slot + q % 2);
        }
    }
}

static const nbf_kernel list[] = {ONE_ROW_KERNELS, INTEGER_KERNELS(0), {0}};
static const nbf_gguf_kernels gguf = {pack_gguf_panel, gguf_few_rows};

const nbf_kernels nbf_kernels_neon_dotprod = {.isa = NBF_ISA_NEON_DOTPROD,
                                              .needs = NBF_CPU_NEON | NBF_CPU_DOTPROD,
                                              .base = &nbf_kernels_neon,
                                              .list = list,
                                              .gguf = &gguf};
