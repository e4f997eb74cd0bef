/* Quantizes activations, bit for bit as scalar.c does. */
#ifndef NBF_LOOPS_QUANTIZE_H
#define NBF_LOOPS_QUANTIZE_H

#include "kernels/loops/vectors.h"

#include <math.h>

NBF_INLINE ints max_ints(ints a, ints b);
NBF_INLINE int32_t largest_lane(ints v);
NBF_INLINE int32_t sum_of_lanes(ints v);

/* To nearest, ties to even, then clamped to NBF_CODE_LIMIT. Any code will do for a NaN. */
NBF_INLINE ints to_codes(floats v);

/* Stores LANES codes as bytes. */
NBF_INLINE void store_codes(int8_t *to, ints codes);

/* Magnitudes order like their bits, with infinities and NaNs on top. */
NBF_INLINE float group_scale(const float *x, int group) {
    ints largest = {0};
    for (int i = 0; i < group; i += LANES)
        largest = max_ints(largest, load_ints(x + i) & INT32_MAX);
    const float magnitude = nbf_bits_float((uint32_t)largest_lane(largest));
    return magnitude < INFINITY ? magnitude / (float)NBF_CODE_LIMIT : NAN;
}

/* Returns the sum of the chunk's codes. */
NBF_INLINE int32_t quantize_chunk(const float *x, floats divisor, nbf_pair *out, int slot,
                                  const int chunk, const int terms) {
    int8_t codes[2][NBF_CHUNK];
    ints sums[2] = {0};
    NBF_UNROLL
    for (int k = 0; k < chunk; k += LANES) {
        floats rest = load_floats(x + k) / divisor;
        NBF_UNROLL
        for (int term = 0; term < terms; term++) {
            const ints code = to_codes(rest);
            store_codes(&codes[term][k], code);
            sums[term] += code;
            rest = (rest - to_floats(code)) * 256;
        }
    }
    int32_t total = 0;
    NBF_UNROLL
    for (int term = 0; term < terms; term++) {
        const int32_t sum = sum_of_lanes(sums[term]);
        NBF_UNROLL
        for (int k = 0; k < chunk; k += 8)
            memcpy(out->codes[k / 8][slot + term], &codes[term][k], 8);
        out->start4[slot + term] = -8 * sum;
        out->start8[slot + term] = -128 * sum;
        total = 256 * total + sum;
    }
    return total;
}

NBF_INLINE void quantize_loop(const nbf_row_piece p, const int chunk, const int group,
                              const int terms) {
    for (int64_t first = 0; first < p.chunks; first += group / chunk) {
        const int64_t end = nbf_min(first + group / chunk, p.chunks);
        const float scale = group_scale(p.x + first * chunk, group);
        const floats divisor = splat(scale > 0 ? scale : 1);
        int32_t total = 0;
        for (int64_t c = first; c < end; c++)
            total += quantize_chunk(p.x + c * chunk, divisor, p.out + c * p.out_stride, p.slot,
                                    chunk, terms);
        nbf_pair *last = p.out + (end - 1) * p.out_stride;
        last->scale[p.slot] = terms == 2 ? scale / 256 : scale;
        last->sum[p.slot] = last->scale[p.slot] * (float)total;
    }
}

NBF_INLINE void quantize_versions(const nbf_row_piece *p, const int terms) {
    if (p->group == NBF_CHUNK)
        quantize_loop(*p, NBF_CHUNK, NBF_CHUNK, terms);
    else if (p->group == NBF_MIN_BLOCK)
        quantize_loop(*p, NBF_MIN_BLOCK, NBF_MIN_BLOCK, terms);
    else
        quantize_loop(*p, NBF_CHUNK, p->group, terms);
}

static void quantize(const nbf_row_piece *p) {
    if (p->terms == 1)
        quantize_versions(p, 1);
    else
        quantize_versions(p, 2);
}

static void quantize_super(const float *x, nbf_super_pair *out, int slot) {
    const float scale = out->scale[slot] = group_scale(x, NBF_SUPER_BLOCK);
    const floats divisor = splat(scale > 0 ? scale : 1);
    words part_shifts; /* one sum of lanes gives both parts, in its two halves */
    NBF_UNROLL
    for (unsigned lane = 0; lane < LANES; lane++) part_shifts[lane] = lane % 4 / 2 * 16;
    int parts[16][2];
    for (int64_t block = 0; block < 16; block++, x += 16) {
        int8_t codes[16];
        ints sum = {0};
        NBF_UNROLL
        for (int k = 0; k < 16; k += LANES) {
            const ints code = to_codes(load_floats(x + k) / divisor);
            store_codes(&codes[k], code);
            sum += code;
        }
        memcpy(out->codes[2 * block][slot], codes, 8);
        memcpy(out->codes[2 * block + 1][slot], codes + 8, 8);
        const int32_t both = sum_of_lanes((ints)((words)sum << part_shifts));
        parts[block][0] = (int16_t)both;
        parts[block][1] = (both - parts[block][0]) / 65536;
    }
    nbf_set_sums(out, slot, parts);
}

#endif
