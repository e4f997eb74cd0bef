/* Quantizes activations, bit for bit as scalar.c does. */
#ifndef NBF_LOOPS_QUANTIZE_H
#define NBF_LOOPS_QUANTIZE_H

#include "kernels/loops/vectors.h"

#include <math.h>

/* Lane i of the result is the sum, or the largest, of the lanes of v[i]. That takes a third of the
 * work of LANES reductions, and none of their waiting. */
NBF_INLINE ints reduce_each(ints v[LANES], const bool largest) {
    NBF_UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        NBF_UNROLL
        for (int i = 0; i < half; i++) {
            floats zipped[2];
            zip_floats(zipped, (floats)v[i], (floats)v[i + half]);
            const ints low = (ints)zipped[0], high = (ints)zipped[1];
            v[i] = largest ? max_ints(low, high) : low + high;
        }
    }
    return v[0];
}

/* Magnitudes order like their bits, with infinities and NaNs on top. */
NBF_INLINE ints largest_magnitudes(const float *x, int count) {
    ints largest = load_ints(x) & INT32_MAX;
    for (int i = LANES; i < count; i += LANES)
        largest = max_ints(largest, load_ints(x + i) & INT32_MAX);
    return largest;
}

NBF_INLINE floats scales_for(ints magnitudes) {
    const ints finite = magnitudes < (ints)splat(INFINITY);
    const floats scales = (floats)magnitudes / (float)NBF_CODE_LIMIT;
    return (floats)(((ints)scales & finite) | ((ints)splat(NAN) & ~finite));
}

NBF_INLINE void find_scales(float *scales, const float *x, int groups, const int group) {
    for (int first = 0; first < groups; first += LANES) {
        ints largest[LANES];
        for (int i = 0; i < LANES; i++)
            largest[i] =
                first + i < groups ? largest_magnitudes(x + (first + i) * group, group) : (ints){0};
        store_floats(scales + first, scales_for(reduce_each(largest, true)));
    }
}

/* Sets place `i` of each limb's `sums` to a vector that adds up to the sum of its codes. */
NBF_INLINE void quantize_chunk(const float *x, float scale, nbf_pair *out, int slot,
                               ints sums[2][LANES], int i, const int chunk, const int limbs) {
    const floats divisor = splat(scale > 0 ? scale : 1);
    int8_t codes[2][NBF_CHUNK];
    NBF_UNROLL
    for (int k = 0; k < chunk; k += LANES) {
        floats rest = load_floats(x + k) / divisor;
        NBF_UNROLL
        for (int limb = 0; limb < limbs; limb++) {
            const ints code = to_codes(rest);
            store_codes(&codes[limb][k], code);
            sums[limb][i] = k ? sums[limb][i] + code : code;
            rest = (rest - to_floats(code)) * 256;
        }
    }
    NBF_UNROLL
    for (int k = 0; k < limbs * chunk; k += 8)
        memcpy(out->codes[k % chunk / 8][slot + k / chunk], &codes[k / chunk][k % chunk], 8);
}

enum { MOST_CHUNKS = NBF_PIECE / NBF_MIN_BLOCK };

NBF_INLINE void quantize_loop(const nbf_row_piece p, const int chunk, const int group,
                              const int limbs) {
    const int shift = __builtin_ctz((unsigned)(group / chunk)); /* from chunks to groups */
    float scales[MOST_CHUNKS];
    int32_t sums[2][MOST_CHUNKS];
    find_scales(scales, p.x, ((p.chunks - 1) >> shift) + 1, group);
    for (int first = 0; first < p.chunks; first += LANES) {
        ints parts[2][LANES];
        for (int i = 0, c = first; i < LANES; i++, c++) {
            if (c < p.chunks)
                quantize_chunk(p.x + c * chunk, scales[c >> shift], p.out + c * p.out_stride,
                               p.slot, parts, i, chunk, limbs);
            else
                parts[0][i] = parts[1][i] = (ints){0};
        }
        for (int limb = 0; limb < limbs; limb++)
            store_ints(sums[limb] + first, reduce_each(parts[limb], false));
    }
    for (int c = 0, total = 0; c < p.chunks; c++) {
        nbf_pair *out = p.out + c * p.out_stride;
        NBF_UNROLL
        for (int limb = 0; limb < limbs; limb++) {
            out->compensation4[p.slot + limb] = -8 * sums[limb][c];
            out->compensation8[p.slot + limb] = -128 * sums[limb][c];
        }
        total += limbs == 2 ? 256 * sums[0][c] + sums[1][c] : sums[0][c];
        if ((c + 1) >> shift == c >> shift && c + 1 < p.chunks) continue;
        const float scale = limbs == 2 ? scales[c >> shift] / 256 : scales[c >> shift];
        out->scale[p.slot] = scale;
        out->sum[p.slot] = scale * (float)total;
        total = 0;
    }
}

NBF_INLINE void quantize_variants(const nbf_row_piece *p, const int limbs) {
    if (p->group == NBF_CHUNK)
        quantize_loop(*p, NBF_CHUNK, NBF_CHUNK, limbs);
    else if (p->group == NBF_MIN_BLOCK)
        quantize_loop(*p, NBF_MIN_BLOCK, NBF_MIN_BLOCK, limbs);
    else
        quantize_loop(*p, NBF_CHUNK, p->group, limbs);
}

static void quantize(const nbf_row_piece *p) {
    if (p->limbs == 1)
        quantize_variants(p, 1);
    else
        quantize_variants(p, 2);
}

static void quantize_super(const float *x, nbf_super_pair *out, int slot) {
    const int32_t largest = largest_lane(largest_magnitudes(x, NBF_SUPER_BLOCK));
    const float scale = out->scale[slot] = scales_for(splat_int(largest))[0];
    const floats divisor = splat(scale > 0 ? scale : 1);
    words part_shifts; /* one sum of lanes gives both parts, in its two halves */
    NBF_UNROLL
    for (unsigned lane = 0; lane < LANES; lane++) part_shifts[lane] = lane % 4 / 2 * 16;
    ints sums[16], magnitudes[16], loudest = {0};
    for (int64_t block = 0; block < 16; block++, x += 16) {
        int8_t codes[16];
        ints sum = {0}, magnitude = {0};
        NBF_UNROLL
        for (int k = 0; k < 16; k += LANES) {
            const ints code = to_codes(load_floats(x + k) / divisor);
            store_codes(&codes[k], code);
            sum += code;
            magnitude += max_ints(code, -code);
        }
        memcpy(out->codes[2 * block][slot], codes, 8);
        memcpy(out->codes[2 * block + 1][slot], codes + 8, 8);
        sums[block] = (ints)((words)sum << part_shifts);
        magnitudes[block] = (ints)((words)magnitude << part_shifts);
    }
    int parts[2][16];
    for (int block = 0; block < 16; block += LANES) {
        const ints both = reduce_each(sums + block, false), low = (ints)((words)both << 16) >> 16;
        store_ints(&parts[0][block], low);
        store_ints(&parts[1][block], (both - low) >> 16);
        const ints levels = reduce_each(magnitudes + block, false);
        loudest = max_ints(loudest, max_ints(levels & 0xffff, levels >> 16));
    }
    out->loud[slot] = largest_lane(loudest) > NBF_QUIET_SUM;
    nbf_set_sums(out, slot, parts);
}

#endif
