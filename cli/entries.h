/* What our programs make of a model's entries. */
#ifndef NBF_CLI_ENTRIES_H
#define NBF_CLI_ENTRIES_H

#include <nibfold/io.h>

#include "base/compiler.h"

NBF_INLINE bool is_multiplied(const nbf_model_entry *e) {
    return e->role == NBF_ROLE_LINEAR || e->role == NBF_ROLE_TIED_EMBEDDING;
}

/* As opposed to being in a format that nibfold merely lacks. */
NBF_INLINE bool is_damaged(const nbf_model_entry *e) {
    return e->status == NBF_INVALID || (e->packed && e->problem);
}

#endif
