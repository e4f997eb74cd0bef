/* A model: the tensors that its files store, and the entries that callers see. */
#ifndef NBF_IO_MODEL_H
#define NBF_IO_MODEL_H

#include <nibfold/io.h>

#include "io/json.h"

typedef struct nbf_entry {
    nbf_model_entry about;
    const nbf_stored *stored;
} nbf_entry;

struct nbf_model {
    nbf_file *files;
    nbf_stored_list stored;
    json_t *config; /* NULL if there is none */
    nbf_entry *entries;
    size_t count;
    json_t *places; /* from an entry's name to its index */
};

/* Sets each entry's role and orientation. */
void nbf_assign_roles(nbf_model *model, const nbf_model_options *options);

#endif
