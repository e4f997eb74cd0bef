/* Rounding that must not depend on the C library. MinGW's nearbyint follows the x87's rounding
 * mode, which nbf_float_mode_enter leaves alone, and its fmaf rounds more than once. */
#ifndef NBF_FLOATS_H
#define NBF_FLOATS_H

#include "base/compiler.h"

#include <math.h>
#include <string.h>

/* The nearest whole number, and of two the even one. From 2^52 on, doubles have no fraction. */
NBF_INLINE double nbf_nearest(double value) {
    return fabs(value) < 0x1p52 ? copysign(fabs(value) + 0x1p52 - 0x1p52, value) : value;
}

/* The product is exact in a double. Rounding the sum towards an odd last bit keeps the fact that it
 * was inexact, so that the rounding to a float is the only one that counts. */
static inline float nbf_fma_in_doubles(float a, float b, float c) {
    const double product = (double)a * b;
    double sum = product + c;
    const double from_c = sum - product, lost = (product - (sum - from_c)) + (c - from_c);
    int64_t bits = 0;
    memcpy(&bits, &sum, sizeof bits);
    if (isfinite(sum) && lost != 0 && bits % 2 == 0) bits += (lost > 0) == (sum > 0) ? 1 : -1;
    memcpy(&sum, &bits, sizeof sum);
    return (float)sum;
}

/* a * b + c, rounded once. */
NBF_INLINE float nbf_fma(float a, float b, float c) {
#if defined(_WIN32) && defined(__x86_64__)
    return nbf_fma_in_doubles(a, b, c);
#else
    return fmaf(a, b, c);
#endif
}

#endif
