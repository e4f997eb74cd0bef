/* Plain NEON, as on Cortex-A53 and A72. Later Arm CPUs take all but the dot products from here. */
#include "kernels/isa/arm/neon.h"
#include "kernels/loops/gguf/few_rows.h"
#include "kernels/loops/gguf/pack.h"

static const nbf_kernel list[] = {ONE_ROW_KERNELS, INTEGER_KERNELS(0), FLOAT_KERNELS, {0}};
static const nbf_gguf_kernels gguf = {pack_gguf_panel, gguf_few_rows};

const nbf_kernels nbf_kernels_neon = {.isa = NBF_ISA_NEON,
                                      .needs = NBF_CPU_NEON,
                                      .base = &nbf_kernels_scalar,
                                      .converters = &converters,
                                      .list = list,
                                      .attention = &attention,
                                      .gguf = &gguf};
