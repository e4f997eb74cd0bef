/* GGUF's lattice types: IQ1, IQ2 and IQ3. An index names a point of a grid, which gives the levels
 * of 8 weights, or of 4 in IQ3. As a tensor, each weight has a code of its own: its level, under
 * its sign. A scale s stands for 2s + 1, and the powers of two in ggml's formulas are in the table.
 *
 * IQ1 has no signs, but shifts its levels -1, 0 and 1 up or down by an eighth. IQ1_M's code has
 * that choice on top. IQ1_S makes it for a whole block, so there a shift down negates scale and
 * levels. */
#ifndef NBF_FORMATS_GGUF_LATTICES_H
#define NBF_FORMATS_GGUF_LATTICES_H

#include "layout/formats/gguf_decoder.h"
#include "layout/formats/gguf_grids.h"
#include "layout/tensor.h"

/* A run of `count` fields of `bits` bits starts every `stride` bits, from bit `at` of a block on.
 */
typedef struct nbf_bit_runs {
    int at, bits, count, stride;
} nbf_bit_runs;

typedef struct nbf_lattice {
    const uint32_t *grid;
    int length;     /* of a point */
    int level_bits; /* in a code */
    /* The low and the high bits of each index. */
    nbf_bit_runs low, high;
    /* For each 8 weights. Of 7 bits, the eighth makes the number of ones even. A single bit is a
     * shift, and with no bits there, `negations` has one for each scale. */
    nbf_bit_runs signs, negations;
    nbf_bit_runs scales, factor; /* the second is the f16, in one field or in four */
} nbf_lattice;

// clang-format off
static const nbf_lattice
    nbf_iq1_s = {nbf_iq1_s_grid, 8, 2, .low = {16, 8, 1, 8}, .high = {272, 3, 4, 16},
                 .negations = {287, 1, 1, 16}, .scales = {284, 3, 1, 16}, .factor = {0, 16, 1, 16}},
    nbf_iq1_m = {nbf_iq1_s_grid, 8, 2, .low = {0, 8, 1, 8}, .high = {256, 3, 1, 4},
                 .signs = {259, 1, 1, 4}, .scales = {384, 3, 4, 16}, .factor = {396, 4, 1, 16}},
    nbf_iq2_xxs = {nbf_iq2_xxs_grid, 8, 2, .low = {16, 8, 4, 64},
                   .signs = {48, 7, 4, 64}, .scales = {76, 4, 1, 64}, .factor = {0, 16, 1, 16}},
    nbf_iq2_xs = {nbf_iq2_xs_grid, 8, 2, .low = {16, 9, 1, 16},
                  .signs = {25, 7, 1, 16}, .scales = {528, 4, 1, 4}, .factor = {0, 16, 1, 16}},
    nbf_iq2_s = {nbf_iq2_s_grid, 8, 2, .low = {16, 8, 1, 8}, .high = {528, 2, 1, 2},
                 .signs = {272, 8, 1, 8}, .scales = {592, 4, 1, 4}, .factor = {0, 16, 1, 16}},
    nbf_iq3_xxs = {nbf_iq3_xxs_grid, 4, 3, .low = {16, 8, 1, 8},
                   .signs = {528, 7, 4, 32}, .scales = {556, 4, 1, 32}, .factor = {0, 16, 1, 16}},
    nbf_iq3_s = {nbf_iq3_s_grid, 4, 3, .low = {16, 8, 1, 8}, .high = {528, 1, 1, 1},
                 .signs = {592, 8, 1, 8}, .scales = {848, 4, 1, 4}, .factor = {0, 16, 1, 16}};
// clang-format on

/* The bit at which field i starts. */
NBF_INLINE int nbf_field_start(const nbf_bit_runs runs, const int i) {
    return runs.at + i / runs.count * runs.stride + i % runs.count * runs.bits;
}

nbf_block_decoder nbf_decode_iq1_s, nbf_decode_iq1_m, nbf_decode_iq2_xxs, nbf_decode_iq2_xs,
    nbf_decode_iq2_s, nbf_decode_iq3_xxs, nbf_decode_iq3_s;

/* `block` is zeros, and `run` weights share a scale. Codes that are no point of the grid get some
 * point near them. */
void nbf_encode_lattice(const nbf_lattice *l, int run, uint8_t *block, const uint8_t *codes,
                        void *const *parts);

#endif
