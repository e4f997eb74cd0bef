/* Relative L2 errors. */
#ifndef NBF_CLI_SQUARES_H
#define NBF_CLI_SQUARES_H

#include <math.h>

typedef struct squares {
    double error, size;
} squares;

static inline void add_squares(squares *s, double value, double reference) {
    s->error += (value - reference) * (value - reference);
    s->size += reference * reference;
}

static inline double relative_error(squares s) { return s.error == 0 ? 0 : sqrt(s.error / s.size); }

#endif
