/* A model: the tensors that its files store, and the entries that callers see. */
#ifndef NBF_IO_MODEL_H
#define NBF_IO_MODEL_H

#include <nibfold/io.h>

#include "io/json.h"
#include "io/recipe.h"

/* In a packed file's metadata, the key of its version and the start of each weight's key; and the
 * start of the names of tensors that only align the next. */
#define NBF_VERSION_KEY "nibfold"
#define NBF_WEIGHT_KEY "nibfold."
#define NBF_PADDING_NAME "nibfold.padding."
#define NBF_FILE_VERSION "1"

typedef struct nbf_entry {
    nbf_model_entry about;
    const nbf_stored *stored; /* the tensor itself, or its codes */
    nbf_recipe *recipe;       /* owned; only for a weight that several tensors make */
    char *name, *problem;     /* owned; the name only if it is not the stored one */
    char format[40];
} nbf_entry;

struct nbf_model {
    nbf_file *files;
    nbf_stored_list stored;
    json_t *stored_places; /* from a name to its index, as is `places` */
    json_t *metadata;      /* of all its safetensors files */
    json_t *config;        /* NULL if there is none, as is the next */
    json_t *quantization;
    nbf_entry *entries;
    size_t count;
    json_t *places;
};

/* Opening, in order: the files, their tensors, and then the entries. */
nbf_status nbf_open_files(nbf_model *model, const char *path, nbf_error *error);
nbf_status nbf_read_file(nbf_model *model, const nbf_file *file, nbf_error *error);
nbf_status nbf_list_entries(nbf_model *model, const nbf_model_options *options, nbf_error *error);

void nbf_entry_free(nbf_entry *entry);

nbf_status nbf_check_entry_index(const nbf_model *model, size_t index, nbf_error *error);

/* NULL if there is no such tensor. */
NBF_INLINE nbf_stored *nbf_find_stored(const nbf_model *model, const char *name) {
    const json_t *place = json_object_get(model->stored_places, name);
    return place ? &model->stored.items[json_integer_value(place)] : NULL;
}

/* If `e->stored` holds the codes of a quantized checkpoint's weight, gives the entry a recipe and
 * marks the weight's other tensors as parts. A failure is a problem of that entry alone. */
nbf_status nbf_describe_quantized(const nbf_model *model, nbf_entry *e, nbf_error *error);

NBF_INLINE bool nbf_is_packed_file(const nbf_model *model) {
    return *nbf_json_text(model->metadata, NBF_VERSION_KEY);
}

/* For an entry with at least one axis. */
NBF_INLINE int nbf_k_axis(const nbf_model_entry *e) {
    return e->orientation == NBF_KN && e->rank > 1 ? e->rank - 2 : e->rank - 1;
}

/* Checks that an entry's shape and orientation can describe the weights. */
nbf_status nbf_check_packed_shape(const nbf_model_entry *about, const nbf_weights_info *info,
                                  nbf_error *error);

/* Sets each entry's role and orientation, unless its file records them. */
void nbf_assign_roles(nbf_model *model, const nbf_model_options *options);

#endif
