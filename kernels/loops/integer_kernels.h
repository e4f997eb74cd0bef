/* The kernels that follow from an instruction set's dot products, as rows for its list. */
#ifndef NBF_LOOPS_INTEGER_KERNELS_H
#define NBF_LOOPS_INTEGER_KERNELS_H

#include "kernels/loops/compact.h"
#include "kernels/loops/super.h"

// clang-format off
#define ONE_ROW_KERNELS \
    {NBF_CLASS_COMPACT_INTEGERS, NBF_IN_INTEGERS, &nbf_x_pairs, .tile = compact_one_row, .one_row = true}, \
    {NBF_CLASS_COMPACT_INTEGERS, NBF_IN_SUPER_BLOCKS, &nbf_x_super_pairs, .tile = super_one_row, .one_row = true}

#define INTEGER_KERNELS(least) \
    {NBF_CLASS_CODES, NBF_IN_INTEGERS, &nbf_x_pairs, .tile = integer, .least_slots = (least)}, \
    {NBF_CLASS_COMPACT_INTEGERS, NBF_IN_INTEGERS, &nbf_x_pairs, .tile = compact_rows, .least_slots = (least)}, \
    {NBF_CLASS_COMPACT_INTEGERS, NBF_IN_SUPER_BLOCKS, &nbf_x_super_pairs, .tile = super_rows, .least_slots = (least)}
// clang-format on

#endif
