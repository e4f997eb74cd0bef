/* Compact tensors in scratch memory: families of weights that interleave, and any tensor at all. */
#ifndef NBF_TESTS_COMPACT_H
#define NBF_TESTS_COMPACT_H

#include "kernels/weights/weights.h"
#include "tests/support/tensors.h"

/* `member` counts through what selects code in a kernel, and all else is drawn at random. */
typedef struct weight_family {
    const char *name;
    int members;
    bool integers; /* whether the integer precisions apply */
    nbf_tensor (*make)(int member, int64_t n, int64_t k);
} weight_family;

enum { WIDTHS, SMALL_SCALES, TWO_LEVELS, INT_TABLES, E2M1, LOOKUPS, FP8, SUPERS, FAMILIES };

extern const weight_family families[FAMILIES];

/* Visits every `step`th member, and all of a small family. Scratch memory ends with each visit. */
void for_each_member(void (*test)(const weight_family *f, int member), int step);

/* An [n, k] weight in one of nbf_super_types. K is rounded up to whole super-blocks. */
nbf_tensor super_weight(int member, int64_t n, int64_t k);

/* Gives a description of a rank and a shape random codes of any type, with any parts that they may
 * have. `block` chooses the length of a grid's blocks along an axis of `length` values. */
void fill_compact(nbf_tensor *t, int64_t (*block)(int64_t length));

/* Choices for `block`: any length, or one that leaves no short block. */
int64_t any_block(int64_t length);
int64_t even_block(int64_t length);

/* Every type and block of a tensor, for in_case. It lasts until the next call. */
const char *description_of(const nbf_tensor *t);

#endif
