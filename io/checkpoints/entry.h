/* One tensor as callers see it, and the stored ones that make it up. */
#ifndef NBF_IO_ENTRY_H
#define NBF_IO_ENTRY_H

#include "io/checkpoints/names.h"
#include "io/checkpoints/recipe.h"
#include "io/checkpoints/settings.h"

enum { NBF_MOST_PARTS = 8 };

typedef struct nbf_entry {
    nbf_model_entry about;
    const nbf_stored *stored;                /* the tensor itself, or its codes */
    const nbf_stored *parts[NBF_MOST_PARTS]; /* the others that `raw_count` counts */
    nbf_recipe *recipe;   /* owned; only for a weight that several tensors make */
    char *name, *problem; /* owned; the name only if it is not the stored one */
    /* These four are for amendments.c. */
    const nbf_stored *factor;
    bool reshaped, has_table;
    int64_t span; /* the values along K that share a scale of the top level; 0 if it has none */
    char format[40];
    nbf_name_kind kind;
} nbf_entry;

/* Whether it is readable, and quantized. */
NBF_INLINE bool nbf_holds_codes(const nbf_model_entry *e) {
    return !e->problem && nbf_type_bits(e->type) <= 8;
}

/* quantized.c: if `e->stored` holds the codes of a quantized checkpoint's weight, gives the entry a
 * recipe and hides the weight's other tensors. A failure is a problem of that entry alone. */
nbf_status nbf_describe_quantized(const nbf_contents *contents, const nbf_settings *settings,
                                  const nbf_model_options *options, nbf_entry *e, nbf_error *error);

/* gptq.c: layers may differ from GPTQ's and AWQ's settings, but not all of them. */
nbf_status nbf_check_gptq_settings(const nbf_settings *settings, const nbf_entry *entries,
                                   size_t count, nbf_error *error);

#endif
