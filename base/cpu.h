/* What this machine can run. */
#ifndef NBF_CPU_H
#define NBF_CPU_H

enum {
    NBF_CPU_AVX2 = 1 << 0, /* with FMA and F16C */
    NBF_CPU_AVX_VNNI = 1 << 1,
    NBF_CPU_AVX512 = 1 << 2, /* F, BW, DQ, VL and VNNI */
    NBF_CPU_NEON = 1 << 3,
    NBF_CPU_DOTPROD = 1 << 4,
    NBF_CPU_I8MM = 1 << 5,
    NBF_CPU_BF16 = 1 << 6,       /* dot products of those, in AVX-512 or NEON */
    NBF_CPU_WIDE_FLOATS = 1 << 7 /* AVX-512, with or without VNNI */
};

unsigned nbf_cpu_features(void);

#endif
