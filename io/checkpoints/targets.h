/* The layers that a configuration's names and patterns may mean, each with a cause. Telling exactly
 * takes Python's regular expressions and the model's classes, so a set errs towards too many. */
#ifndef NBF_IO_TARGETS_H
#define NBF_IO_TARGETS_H

#include "io/containers/contents.h"

/* It starts zeroed. */
typedef struct nbf_targets {
    json_t *names; /* from the whole name of a weight to its cause */
    json_t *words; /* likewise from a part of one; "" is a part of all */
} nbf_targets;

/* `target` is a tensor, a module, a class or a regular expression, or "" for every layer. */
nbf_status nbf_add_target(nbf_targets *t, const nbf_contents *c, const char *target,
                          const char *cause, nbf_error *error);

/* NULL if the weight is none of them. `only_if_named` says that it is not among "every layer". */
const char *nbf_cause_for(const nbf_targets *t, const char *weight, bool only_if_named);

void nbf_targets_free(nbf_targets *t);

#endif
