#include "bench/compare/multipliers.h"

/* A round adds to this many registers, which is more than the multipliers of any CPU hold in
 * flight. The operands are zeros. */
enum { SUMS = 14 };
#define FOR_EACH_SUM(instruction) \
    ".irp sum,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" instruction "\n.endr\n"

typedef void rounds_fn(int64_t rounds);

typedef struct multiplier {
    nbf_isa isa;
    int products; /* of one instruction */
    rounds_fn *run;
} multiplier;

#if defined(__x86_64__)
#define REPEAT(instruction, rounds) \
    __asm__ volatile("vzeroall\n1:\n" FOR_EACH_SUM(instruction) "dec %0\njg 1b\nvzeroall" \
                     : "+r"(rounds) \
                     : \
                     : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", \
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

static void avx512(int64_t rounds) { REPEAT("vpdpbusd %%zmm0, %%zmm1, %%zmm\\sum", rounds); }
static void avx512_vl(int64_t rounds) { REPEAT("vpdpbusd %%ymm0, %%ymm1, %%ymm\\sum", rounds); }
static void avx_vnni(int64_t rounds) {
    REPEAT("%{vex%} vpdpbusd %%ymm0, %%ymm1, %%ymm\\sum", rounds);
}

static const multiplier multipliers[] = {{NBF_ISA_AVX512, 64, avx512},
                                         {NBF_ISA_AVX512_VL, 32, avx512_vl},
                                         {NBF_ISA_AVX_VNNI, 32, avx_vnni},
                                         {0}};
#elif defined(__aarch64__)
#define REPEAT(instruction, rounds) \
    __asm__ volatile(".arch armv8.2-a+dotprod+i8mm\nmovi v0.4s, 0\n1:\n" FOR_EACH_SUM( \
                         instruction) "subs %0, %0, 1\nb.gt 1b" \
                     : "+r"(rounds) \
                     : \
                     : "cc", "v0", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", \
                       "v12", "v13", "v14", "v15")

static void dotprod(int64_t rounds) { REPEAT("sdot v\\sum\\().4s, v0.16b, v0.16b", rounds); }
static void i8mm(int64_t rounds) { REPEAT("smmla v\\sum\\().4s, v0.16b, v0.16b", rounds); }

static const multiplier multipliers[] = {
    {NBF_ISA_NEON_DOTPROD, 16, dotprod}, {NBF_ISA_NEON_I8MM, 32, i8mm}, {0}};
#else
static const multiplier multipliers[] = {{0}};
#endif

bool multiply_bare(nbf_isa isa, int64_t products, int threads) {
    const multiplier *m = multipliers;
    while (m->run && m->isa != isa) m++;
    if (!m->run) return false;
    const int pieces = 64 * threads; /* so that a slow core does not set the time */
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (int i = 0; i < pieces; i++) m->run(products / pieces / SUMS / m->products);
    return true;
}
