/* NEON with smmla, as on Apple M2 and Neoverse V1. It multiplies two features by two slots. */
#define DOT_VECTORS 2
#define PRODUCTS SIGNED_PRODUCTS
#define OWN_ARRANGE
#define BF16_PRODUCTS

#include "kernels/isa/arm/neon_vectors.h"
#include "kernels/loops/bf16.h"
#include "kernels/loops/integer_kernels.h"

/* From four features by four values of K, twice, to two features by eight values, twice. */
NBF_INLINE void arrange(chunk_codes *w, int quads) {
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        NBF_UNROLL
        for (int q = 0; q < quads; q += 2) {
            const ints first = w->quad[v][q], second = w->quad[v][q + 1];
            w->quad[v][q] = NBF_SHUFFLE(first, second, 0, 4, 1, 5);
            w->quad[v][q + 1] = NBF_SHUFFLE(first, second, 2, 6, 3, 7);
        }
    }
}

NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_octets *x,
                          const int32_t *compensation, dot_variant variant, int slots) {
    (void)slots;
    int64_t both = 0;
    if (variant.compensated) memcpy(&both, compensation, sizeof both);
    const int32x4_t first = (int32x4_t)vdupq_n_s64(both);
    NBF_UNROLL
    for (int v = 0; v < DOT_VECTORS; v++) {
        int32x4_t low = first, high = first; /* each [feature][slot] */
        NBF_UNROLL
        for (int q = 0; q < variant.quads; q += 2) {
            const int8x16_t both_slots = (int8x16_t)load_ints(x[q / 2]);
            low = vmmlaq_s32(low, (int8x16_t)w->quad[v][variant.first + q], both_slots);
            high = vmmlaq_s32(high, (int8x16_t)w->quad[v][variant.first + q + 1], both_slots);
        }
        dot[0][v] = (ints)vuzp1q_s32(low, high);
        dot[1][v] = (ints)vuzp2q_s32(low, high);
    }
}

NBF_INLINE floats add_bf16_products(floats total, words w, const float *x, int k) {
    const bfloat16x4_t two = (bfloat16x4_t)vld1_u8((const uint8_t *)(x + k / 2 * 2));
    return (floats)(k % 2 ? vbfdotq_lane_f32((float32x4_t)total, (bfloat16x8_t)w, two, 1)
                          : vbfdotq_lane_f32((float32x4_t)total, (bfloat16x8_t)w, two, 0));
}

/* Half of each product would go to waste on one slot. */
static const nbf_kernel list[] = {INTEGER_KERNELS(2), BF16_KERNEL, {0}};

const nbf_kernels nbf_kernels_neon_i8mm = {.isa = NBF_ISA_NEON_I8MM,
                                           .needs = NBF_CPU_NEON | NBF_CPU_DOTPROD | NBF_CPU_I8MM,
                                           .base = &nbf_kernels_neon_dotprod,
                                           .list = list};
