/* A model: the tensors that its files store, and the entries that callers see. */
#ifndef NBF_IO_MODEL_H
#define NBF_IO_MODEL_H

#include "io/gguf.h"
#include "io/names.h"
#include "io/recipe.h"
#include "io/settings.h"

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

struct nbf_model {
    nbf_file *files; /* all that it was read from */
    nbf_stored_list stored, attachments;
    json_t *stored_places; /* from a name to its index, as is `places` */
    json_t *metadata;      /* of all its safetensors files */
    char *metadata_text;   /* the same, if it is an attachment */
    nbf_gguf_keys keys;    /* of its first GGUF file, or of the one that was packed */
    json_t *config;        /* NULL if there is none */
    nbf_settings settings;
    json_t *warnings;
    const nbf_file *overlong; /* one that has checksums, and bytes after all that they cover */
    nbf_entry *entries;
    size_t count;
    json_t *places;
};

/* NULL if memory runs out. */
nbf_model *nbf_model_create(void);

/* Opening, in order: a path leads to files, which hold tensors. The attachments and the
 * configuration say what those mean, and then the entries can be made. */
nbf_status nbf_open_files(nbf_model *model, const char *path, nbf_error *error);
nbf_status nbf_attach_neighbours(nbf_model *model, const char *path, nbf_error *error);
nbf_status nbf_read_configuration(nbf_model *model, nbf_error *error);
nbf_status nbf_list_entries(nbf_model *model, const nbf_model_options *options, nbf_error *error);

/* Where a file stands among the model's. All zero if it stands alone. */
typedef struct nbf_shard {
    const json_t *weight_map; /* of the index that names it */
    const char *name;         /* as that does */
    int64_t number, count;    /* in its own name */
} nbf_shard;

/* Adds the tensors of a mapped file. */
nbf_status nbf_read_file(nbf_model *model, const nbf_file *file, const nbf_shard *shard,
                         nbf_error *error);

nbf_status nbf_warn(nbf_model *model, const char *text, nbf_error *error);

/* The attachment that holds GGUF's keys. */
#define NBF_GGUF_KEYS_NAME "gguf.keys"

/* Attaches the bytes of `source`. */
nbf_status nbf_attach(nbf_model *model, const char *name, const nbf_stored *source,
                      nbf_error *error);

/* `*out` is NULL if there is no such attachment. */
nbf_status nbf_parse_attachment(const nbf_model *model, const char *name, json_t **out,
                                nbf_error *error);

/* NULL if there is none, here and in the next. */
const nbf_stored *nbf_find_attachment(const nbf_model *model, const char *name);

NBF_INLINE nbf_stored *nbf_find_stored(const nbf_model *model, const char *name) {
    const json_t *place = json_object_get(model->stored_places, name);
    return place ? &model->stored.items[json_integer_value(place)] : NULL;
}

NBF_INLINE nbf_entry *nbf_find_entry(const nbf_model *model, const char *name) {
    const json_t *place = json_object_get(model->places, name);
    return place ? &model->entries[json_integer_value(place)] : NULL;
}

/* A key of the configuration's text model or, failing that, of the whole; or NULL. */
NBF_INLINE const json_t *nbf_configured(const nbf_model *model, const char *key) {
    const json_t *value = json_object_get(json_object_get(model->config, "text_config"), key);
    return value ? value : json_object_get(model->config, key);
}

void nbf_entry_free(nbf_entry *entry);

/* Makes `why` the problem of a weight that has none yet. It fails only for want of memory. */
nbf_status nbf_refuse_entry(nbf_entry *entry, nbf_error *why, nbf_error *error);

nbf_status nbf_check_entry_index(const nbf_model *model, size_t index, nbf_error *error);

/* If `e->stored` holds the codes of a quantized checkpoint's weight, gives the entry a recipe and
 * hides the weight's other tensors. A failure is a problem of that entry alone. */
nbf_status nbf_describe_quantized(const nbf_model *model, const nbf_model_options *options,
                                  nbf_entry *e, nbf_error *error);

/* Layers may differ from GPTQ's and AWQ's settings, but not all of them. */
nbf_status nbf_check_gptq_settings(const nbf_model *model, nbf_error *error);

/* Refuses the weights that are stored rotated, or that something unknown may change. */
nbf_status nbf_refuse_doubtful(nbf_model *model, const nbf_model_options *options,
                               nbf_error *error);

/* Sets `keep` of the tensors that belong to quantized weights which no family has read. */
nbf_status nbf_mark_loose_parts(nbf_model *model, nbf_error *error);

/* Sets each entry's role and orientation, unless its file records them, and the rest of `keep`. */
void nbf_assign_roles(nbf_model *model, const nbf_model_options *options);

#endif
