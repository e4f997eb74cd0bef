/* The NEON kernels through SIMDe, for CPUs that have neither NEON nor AVX2. Nearly all of those
 * have vectors of 128 bits. */
#define NBF_THROUGH_SIMDE
#include "kernels/isa/arm/neon.h"

/* Through SIMDe, the loops for one row would double the size of this file's code. */
static const nbf_kernel list[] = {INTEGER_KERNELS(0), FLOAT_KERNELS, {0}};

const nbf_kernels nbf_kernels_portable = {.isa = NBF_ISA_PORTABLE,
                                          .base = &nbf_kernels_scalar,
                                          .converters = &converters,
                                          .list = list,
                                          .attention = &attention};
