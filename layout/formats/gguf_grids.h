/* The points of GGUF's lattices. */
#ifndef NBF_FORMATS_GGUF_GRIDS_H
#define NBF_FORMATS_GGUF_GRIDS_H

#include <stdint.h>

/* Byte j of a point has level j low and level j + 4 high, as in a line of 4-bit codes. Levels count
 * up from the least, but those of IQ1 are 0, 1 and 3, so that inverting their bits negates them.
 * Read from their last level to their first, the points are in order. IQ1_M has IQ1_S's grid. */
extern const uint32_t nbf_iq1_s_grid[2048], nbf_iq2_xxs_grid[256], nbf_iq2_xs_grid[512],
    nbf_iq2_s_grid[1024], nbf_iq3_xxs_grid[256], nbf_iq3_s_grid[512];

#endif
