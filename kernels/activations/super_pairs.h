/* int8 codes with a scale for each super-block, as nbf_super_pair[super-blocks][pairs]. The slots
 * are two rows, as in pairs.h. */
#ifndef NBF_ACTIVATIONS_SUPER_PAIRS_H
#define NBF_ACTIVATIONS_SUPER_PAIRS_H

#include "kernels/activations/pairs.h"

/* A block of 16 has two halves: its codes at k % 4 < 2, and the others. A half is loud if their
 * magnitudes add up to more than this. Otherwise its products with IQ2's weights, which reach 43,
 * add up in int16, which AVX2 needs. The codes of a normal distribution come to about 270. */
enum { NBF_QUIET_SUM = INT16_MAX / 43 };

typedef struct nbf_super_pair {
    _Alignas(64) nbf_octets codes[NBF_SUPER_BLOCK / 8];
    int16_t sums16[2][16], sums32[2][8]; /* of the codes of each block of that length */
    float scale[2];
    int32_t loud[2];                                     /* 1 if any half is */
    int32_t compensation16[16][2], compensation32[8][2]; /* -128 times those sums */
    /* -32 and -64 times the sum of each half, which may wrap, as [16][slot][half]. */
    int16_t half_compensation32[16][2][2], half_compensation64[16][2][2];
} nbf_super_pair;

extern const nbf_x_layout nbf_x_super_pairs;

/* Sets a slot's sums and compensations from the sums of the halves. */
NBF_INLINE void nbf_set_sums(nbf_super_pair *pair, int slot, int parts[2][16]) {
    for (int b = 0; b < 16; b++) {
        const int sum = parts[0][b] + parts[1][b];
        pair->sums16[slot][b] = (int16_t)sum;
        pair->compensation16[b][slot] = -128 * sum;
        for (int i = 0; i < 2; i++) {
            pair->half_compensation32[b][slot][i] = (int16_t)(-32 * parts[i][b]);
            pair->half_compensation64[b][slot][i] = (int16_t)(-64 * parts[i][b]);
        }
    }
    for (int b = 0; b < 8; b++) {
        const int sum = pair->sums16[slot][2 * b] + pair->sums16[slot][2 * b + 1];
        pair->sums32[slot][b] = (int16_t)sum;
        pair->compensation32[b][slot] = -128 * sum;
    }
}

#endif
