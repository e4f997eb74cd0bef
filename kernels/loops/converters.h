/* Reading x and writing y in any float type, bit for bit as scalar.c does. */
#ifndef NBF_LOOPS_CONVERTERS_H
#define NBF_LOOPS_CONVERTERS_H

#include "kernels/loops/quantize.h"

static void widen_activations(float *out, nbf_type type, const void *stream, int64_t first,
                              int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) store_floats(out + i, widen(stream, first + i, type));
    if (i < count) nbf_widen(out + i, type, stream, first + i, count - i);
}

NBF_INLINE void narrow(uint8_t *stream, int64_t index, floats v, const nbf_type type) {
    const words bits = (words)v, nan = (words)(((ints)v & INT32_MAX) > 0x7f800000);
    const words quiet = (bits & nan) | (nan & 0x400000);
    if (type == NBF_F32) {
        store_floats(stream + 4 * index, v);
    } else if (type == NBF_F16) { /* a NaN keeps only its sign */
        store_f16(stream + 2 * index, (floats)((bits | quiet) & ~(nan & 0x3fffff)));
    } else {
        const words rounded = bits + 0x7fff + (bits >> 16 & 1);
        store_low_halves(stream + 2 * index, ((rounded & ~nan) | quiet) >> 16);
    }
}

NBF_INLINE void store_rows(const nbf_results r, const nbf_type type) {
    for (int64_t i = 0; i < r.count; i += NBF_PANEL) {
        for (int64_t row = 0; row < r.rows; row++) {
            uint8_t *y = r.y[row];
            NBF_UNROLL
            for (int v = 0; v < PANEL_VECTORS; v++) {
                const int64_t at = i + v * LANES;
                floats value = load_floats(r.sums + row * r.stride + at);
                if (r.bias) value += load_floats(r.bias + at);
                if (r.accumulate) value += widen(y, r.first + at, type);
                narrow(y, r.first + at, value, type);
            }
        }
    }
}

static void store(const nbf_results *r) {
    if (r->type == NBF_F16)
        store_rows(*r, NBF_F16);
    else if (r->type == NBF_BF16)
        store_rows(*r, NBF_BF16);
    else
        store_rows(*r, NBF_F32);
}

static const nbf_converters converters = {widen_activations, {quantize, quantize_super}, store};

#endif
