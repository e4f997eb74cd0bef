/* f32, a step of K of every row at a time, with K padded to whole chunks:
 *
 *     float[K / NBF_FLOAT_STEP][width][NBF_FLOAT_STEP] */
#ifndef NBF_ACTIVATIONS_STEPS_H
#define NBF_ACTIVATIONS_STEPS_H

#include "kernels/activations/rows.h"

enum { NBF_FLOAT_STEP = 8 };

extern const nbf_x_layout nbf_x_steps;

#endif
