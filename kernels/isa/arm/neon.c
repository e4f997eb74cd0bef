/* Plain NEON, as on Cortex-A53 and A72. Later Arm CPUs take all but the dot products from here. */
#include "kernels/isa/arm/neon.h"

static const nbf_kernel list[] = {ONE_ROW_KERNELS, INTEGER_KERNELS(0), FLOAT_KERNELS, {0}};

const nbf_kernels nbf_kernels_neon = {.isa = NBF_ISA_NEON,
                                      .needs = NBF_CPU_NEON,
                                      .base = &nbf_kernels_scalar,
                                      .converters = &converters,
                                      .list = list,
                                      .attention = &attention};
