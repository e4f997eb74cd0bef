/* A model: what its files hold, what their settings say, and the entries that callers see. */
#ifndef NBF_IO_MODEL_H
#define NBF_IO_MODEL_H

#include "io/checkpoints/entry.h"

struct nbf_model {
    nbf_contents contents;
    nbf_settings settings;
    json_t *warnings;
    nbf_entry *entries;
    size_t count;
    json_t *places; /* from an entry's name to its index */
};

/* NULL if there is none. */
NBF_INLINE nbf_entry *nbf_find_entry(const nbf_model *model, const char *name) {
    const json_t *place = json_object_get(model->places, name);
    return place ? &model->entries[json_integer_value(place)] : NULL;
}

/* NULL if memory runs out. */
nbf_model *nbf_model_create(void);

nbf_status nbf_check_entry_index(const nbf_model *model, size_t index, nbf_error *error);

nbf_status nbf_warn(nbf_model *model, const char *text, nbf_error *error);

void nbf_entry_free(nbf_entry *entry);

/* Makes `why` the problem of an entry that has none yet; the second also takes it for a weight.
 * They fail only for want of memory. */
nbf_status nbf_set_problem(nbf_entry *entry, nbf_error *why, nbf_error *error);
nbf_status nbf_refuse_entry(nbf_entry *entry, nbf_error *why, nbf_error *error);

/* The steps of opening, which open.c takes in this order. */

/* folder.c: the file in a folder that stands for its model. `*out` is for free(). */
nbf_status nbf_choose_in_folder(const char *folder, char **out, nbf_error *error);

/* attachments.c: the configuration and the tokenizer that lie beside a file. */
nbf_status nbf_attach_neighbours(nbf_model *model, const char *path, nbf_error *error);

/* entries.c */
nbf_status nbf_list_entries(nbf_model *model, const nbf_model_options *options, nbf_error *error);

/* loose_parts.c: sets `keep` of the tensors of quantized weights that no family has read. */
nbf_status nbf_mark_loose_parts(nbf_model *model, nbf_error *error);

/* roles.c: sets each entry's role, unless its file records it, and the rest of `keep`. */
void nbf_assign_roles(nbf_model *model);

/* orientation.c: likewise. Layers that could lie either way are marked to keep. */
void nbf_assign_orientations(nbf_model *model, const nbf_model_options *options);

/* open.c: all the steps that follow the reading of the files. */
nbf_status nbf_interpret_contents(nbf_model *model, const nbf_model_options *options,
                                  nbf_error *error);

#endif
