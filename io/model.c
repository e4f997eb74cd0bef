/* Opening a model and looking into it. */
#include "io/model.h"

#include <stdlib.h>

nbf_model *nbf_model_create(void) {
    nbf_model *m = calloc(1, sizeof *m);
    if (!m) return NULL;
    m->stored_places = json_object();
    m->metadata = json_object();
    m->warnings = json_array();
    if (m->stored_places && m->metadata && m->warnings) return m;
    nbf_model_destroy(m);
    return NULL;
}

nbf_status nbf_model_open(const char *path, const nbf_model_options *options, nbf_model **out,
                          nbf_error *error) {
    nbf_model_options o = NBF_INIT(nbf_model_options);
    NBF_TRY(nbf_require(out, "out", error));
    *out = NULL;
    NBF_TRY(nbf_require(path, "path", error));
    if (options) NBF_TRY(NBF_READ_TAGGED(&o, options, "options", error));
    if ((unsigned)o.orientation > NBF_KN)
        return NBF_FAIL(error, NBF_INVALID, "%d is not an orientation", (int)o.orientation);
    nbf_model *model = nbf_model_create();
    if (!model) return nbf_no_memory(sizeof *model, error);
    nbf_status status = nbf_open_files(model, path, error);
    if (status == NBF_OK) status = nbf_read_configuration(model, error);
    if (status == NBF_OK) status = nbf_list_entries(model, &o, error);
    if (status != NBF_OK) {
        nbf_model_destroy(model);
        return status;
    }
    *out = model;
    return NBF_OK;
}

void nbf_model_destroy(nbf_model *model) {
    if (!model) return;
    json_decref(model->places);
    json_decref(model->stored_places);
    json_decref(model->metadata);
    json_decref(model->settings.all);
    json_decref(model->settings.schemes);
    nbf_targets_free(&model->settings.asymmetric);
    json_decref(model->warnings);
    json_decref(model->config);
    for (size_t i = 0; i < model->count; i++) nbf_entry_free(&model->entries[i]);
    free(model->entries);
    free(model->metadata_text);
    nbf_stored_free(&model->stored);
    nbf_stored_free(&model->attachments);
    nbf_file_unmap_all(model->files);
    free(model);
}

nbf_status nbf_warn(nbf_model *model, const char *text, nbf_error *error) {
    const bool added = json_array_append_new(model->warnings, json_string_nocheck(text)) == 0;
    return added ? NBF_OK : nbf_no_memory(strlen(text), error);
}

const char *nbf_model_warning(const nbf_model *model, size_t index) {
    return model ? json_string_value(json_array_get(model->warnings, index)) : NULL;
}

bool nbf_model_has_file(const nbf_model *model, const char *path) {
    return model && path && nbf_file_is_among(path, model->files);
}

size_t nbf_model_count(const nbf_model *model) { return model ? model->count : 0; }

nbf_status nbf_model_find(const nbf_model *model, const char *name, size_t *index,
                          nbf_error *error) {
    NBF_TRY(nbf_require(model, "model", error));
    NBF_TRY(nbf_require(name, "name", error));
    NBF_TRY(nbf_require(index, "index", error));
    const nbf_entry *entry = nbf_find_entry(model, name);
    if (!entry) return NBF_FAIL(error, NBF_INVALID, "the model has no tensor %s", name);
    *index = (size_t)(entry - model->entries);
    return NBF_OK;
}

nbf_status nbf_check_entry_index(const nbf_model *model, size_t index, nbf_error *error) {
    NBF_TRY(nbf_require(model, "model", error));
    if (index < model->count) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "entry %zu is not among the model's %zu", index,
                    model->count);
}

nbf_status nbf_model_describe(const nbf_model *model, size_t index, nbf_model_entry *entry,
                              nbf_error *error) {
    NBF_TRY(nbf_check_entry_index(model, index, error));
    NBF_TRY(NBF_CHECK_TAG(entry, "entry", error));
    *entry = model->entries[index].about;
    return NBF_OK;
}

nbf_status nbf_model_raw(const nbf_model *model, size_t index, size_t part, nbf_raw *out,
                         nbf_error *error) {
    NBF_TRY(nbf_check_entry_index(model, index, error));
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    const nbf_entry *e = &model->entries[index];
    if (part >= e->about.raw_count)
        return NBF_FAIL(error, NBF_INVALID, "part %zu is not among the %zu of tensor %s", part,
                        e->about.raw_count, e->about.name);
    const nbf_stored *s = part ? e->parts[part - 1] : e->stored;
    *out = (nbf_raw){.size = sizeof *out,
                     .name = s->name,
                     .format = s->format,
                     .ggml_type = s->ggml_type,
                     .from_gguf = s->in_gguf,
                     .rank = s->rank,
                     .data = s->data,
                     .bytes = s->bytes};
    memcpy(out->shape, s->shape, sizeof out->shape);
    return NBF_OK;
}

void nbf_model_evict(const nbf_model *model) {
    for (const nbf_file *file = model ? model->files : NULL; file; file = file->next)
        nbf_system_evict(file->data, file->bytes);
}
