/* Checks a call's counts and strides, and fills in their defaults. */
#ifndef NBF_ATTENTION_SHAPES_H
#define NBF_ATTENTION_SHAPES_H

#include <nibfold/attention.h>

#include "base/errors.h"

/* `fallback` is the default. */
nbf_status nbf_settle_count(int64_t *count, int64_t fallback, int64_t least, int64_t most,
                            const char *name, nbf_error *error);

/* For a count that must divide another. */
nbf_status nbf_settle_part(int64_t *part, int64_t fallback, int64_t whole, const char *name,
                           nbf_error *error);

typedef struct nbf_axis {
    int64_t *stride, length;
} nbf_axis;

/* From the innermost out, around rows of `length`. Strides must be multiples of `unit`. */
nbf_status nbf_settle_axes(const nbf_axis axes[3], int64_t length, int64_t unit, const char *name,
                           nbf_error *error);

NBF_INLINE int64_t nbf_offset_of(const nbf_strides *s, int64_t sequence, int64_t token,
                                 int64_t head) {
    return sequence * s->sequence + token * s->token + head * s->head;
}

#endif
