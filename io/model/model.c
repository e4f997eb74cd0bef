#include "io/model/model.h"

#include <stdlib.h>

nbf_model *nbf_model_create(void) {
    nbf_model *m = calloc(1, sizeof *m);
    if (!m) return NULL;
    m->warnings = json_array();
    if (nbf_contents_init(&m->contents, NULL) == NBF_OK && m->warnings) return m;
    nbf_model_destroy(m);
    return NULL;
}

void nbf_entry_free(nbf_entry *e) {
    free(e->recipe);
    free(e->name);
    free(e->problem);
}

nbf_status nbf_set_problem(nbf_entry *e, nbf_error *why, nbf_error *error) {
    if (why->status == NBF_NO_MEMORY) return NBF_FAIL(error, NBF_NO_MEMORY, "%s", why->message);
    nbf_add_context(why, why->status, "%s: tensor %s", e->stored->file->path, e->about.name);
    e->about.status = why->status;
    e->about.problem = e->problem = strdup(why->message);
    return e->problem ? NBF_OK : nbf_no_memory(sizeof *why, error);
}

nbf_status nbf_refuse_entry(nbf_entry *e, nbf_error *why, nbf_error *error) {
    e->about.keep = NBF_KEEP_UNREAD;
    e->about.type = NBF_TYPE_DEFAULT;
    return nbf_set_problem(e, why, error);
}

void nbf_model_destroy(nbf_model *model) {
    if (!model) return;
    for (size_t i = 0; i < model->count; i++) nbf_entry_free(&model->entries[i]);
    free(model->entries);
    json_decref(model->places);
    json_decref(model->warnings);
    nbf_settings_release(&model->settings);
    nbf_contents_release(&model->contents);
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
    return model && path && nbf_file_is_among(path, model->contents.files);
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
    for (const nbf_file *file = model ? model->contents.files : NULL; file; file = file->next)
        nbf_system_evict(file->data, file->bytes);
}
