/* What contenders.py calls in the module of a contender that is written in C. */
#ifndef NBF_COMPARE_CONTENDER_H
#define NBF_COMPARE_CONTENDER_H

#include <stdint.h>

#pragma GCC visibility push(default)

typedef struct contender contender;

/* A version, or NULL if this build is not vectorized. */
const char *contender_version(void);

/* For `count` layers of 4- or 8-bit weights in blocks of 32. */
contender *contender_create(int bits, int count);
void contender_destroy(contender *c);

/* `data` is in the contender's own format. Returns the name of the layout that it chose. */
const char *contender_load(contender *c, int layer, int64_t n, int64_t k, const void *data);

/* Every layer will multiply the first m * k values of `x`, which must stay valid. */
void contender_plan(contender *c, const float *x, int64_t m, int precision, int threads);

void contender_run(contender *c);
const float *contender_output(const contender *c, int layer);

/* Only nibfold's module has this: a plain read of its packed weights. */
void contender_read(contender *c);

#pragma GCC visibility pop

#endif
