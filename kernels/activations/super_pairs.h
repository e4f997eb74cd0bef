/* int8 codes with a scale for each super-block, as nbf_super_pair[super-blocks][pairs]. The slots
 * are two rows, as in pairs.h. */
#ifndef NBF_ACTIVATIONS_SUPER_PAIRS_H
#define NBF_ACTIVATIONS_SUPER_PAIRS_H

#include "kernels/activations/pairs.h"

typedef struct nbf_super_pair {
    _Alignas(64) nbf_octets codes[NBF_SUPER_BLOCK / 8];
    int16_t sums16[2][16], sums32[2][8]; /* of the codes of each block of that length */
    float scale[2];
    int32_t compensation16[16][2], compensation32[8][2]; /* -128 times those sums */
    /* -32 times the two parts of a sum of 16: of the codes at k % 4 < 2, and of the others. */
    int16_t half_compensation[16][2][2];
} nbf_super_pair;

extern const nbf_x_layout nbf_x_super_pairs;

/* Sets a slot's sums and compensations from the two parts of each sum of 16. */
NBF_INLINE void nbf_set_sums(nbf_super_pair *pair, int slot, int parts[2][16]) {
    for (int b = 0; b < 16; b++) {
        const int sum = parts[0][b] + parts[1][b];
        pair->sums16[slot][b] = (int16_t)sum;
        pair->compensation16[b][slot] = -128 * sum;
        for (int i = 0; i < 2; i++)
            pair->half_compensation[b][slot][i] = (int16_t)(-32 * parts[i][b]);
    }
    for (int b = 0; b < 8; b++) {
        const int sum = pair->sums16[slot][2 * b] + pair->sums16[slot][2 * b + 1];
        pair->sums32[slot][b] = (int16_t)sum;
        pair->compensation32[b][slot] = -128 * sum;
    }
}

#endif
