/* The relative L2 error of many values against their references. */
#ifndef NBF_CONSOLE_RELATIVE_ERROR_H
#define NBF_CONSOLE_RELATIVE_ERROR_H

#include <math.h>

typedef struct squares {
    double error, size;
} squares;

static inline void add_squares(squares *s, double value, double reference) {
    s->error += (value - reference) * (value - reference);
    s->size += reference * reference;
}

static inline squares joined_squares(squares a, squares b) {
    return (squares){a.error + b.error, a.size + b.size};
}

static inline double relative_error(squares s) { return s.error == 0 ? 0 : sqrt(s.error / s.size); }

#endif
