/* What our programs make of a model's entries. */
#ifndef NBF_CONSOLE_ENTRIES_H
#define NBF_CONSOLE_ENTRIES_H

#include "console/console.h"

static inline nbf_model_entry entry_of(const nbf_model *model, size_t index) {
    nbf_model_entry entry = NBF_INIT(nbf_model_entry);
    check(nbf_model_describe(model, index, &entry, &failure));
    return entry;
}

static inline bool is_multiplied(const nbf_model_entry *e) {
    return e->role == NBF_ROLE_LINEAR || e->role == NBF_ROLE_TIED_EMBEDDING;
}

/* Whether it holds codes, which stand for its values exactly. */
static inline bool is_quantized(const nbf_model_entry *e) {
    return !e->problem && nbf_type_bits(e->type) <= 8;
}

/* As opposed to being in a format that nibfold merely lacks. */
static inline bool is_damaged(const nbf_model_entry *e) { return e->status == NBF_INVALID; }

#endif
