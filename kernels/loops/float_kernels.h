/* The f32 kernels, as rows for an instruction set's list. */
#ifndef NBF_LOOPS_FLOAT_KERNELS_H
#define NBF_LOOPS_FLOAT_KERNELS_H

#include "kernels/loops/direct.h"
#include "kernels/loops/lookup.h"

// clang-format off
#define FLOAT_KERNELS \
    {NBF_CLASS_DENSE | NBF_CLASS_CODES, NBF_IN_F32, &nbf_x_steps, .tile = floating}, \
    {NBF_CLASS_FIELDS, NBF_IN_F32, &nbf_x_steps, .tile = widened_floating}, \
    {NBF_CLASS_INT_TABLE | NBF_CLASS_LOOKUP, NBF_IN_F32, &nbf_x_steps, .tile = lookup}, \
    {NBF_CLASS_WORDS, NBF_IN_F32, &nbf_x_fields, .direct = direct}, \
    {NBF_CLASS_REGULAR, NBF_IN_F32, &nbf_x_rows, .direct = direct}
// clang-format on

#endif
