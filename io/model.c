/* Opening a model and looking into it. */
#include "io/model.h"

#include "io/safetensors.h"

#include <stdlib.h>

static nbf_status list_entries(nbf_model *m, nbf_error *error) {
    m->entries = calloc(m->stored.count + 1, sizeof *m->entries);
    m->places = json_object();
    if (!m->entries || !m->places)
        return nbf_no_memory(m->stored.count * sizeof *m->entries, error);
    for (; m->count < m->stored.count; m->count++) {
        const nbf_stored *s = &m->stored.items[m->count];
        nbf_entry *e = &m->entries[m->count];
        *e = (nbf_entry){
            .about = {.name = s->name, .format = s->format, .rank = s->rank, .bytes = s->bytes},
            .stored = s};
        memcpy(e->about.shape, s->shape, sizeof s->shape);
        if (json_object_set_new_nocheck(m->places, s->name, json_integer((json_int_t)m->count)))
            return nbf_no_memory(strlen(s->name), error);
    }
    return NBF_OK;
}

static nbf_status load(nbf_model *m, const char *path, nbf_error *error) {
    json_t *metadata = NULL;
    NBF_TRY(nbf_file_map(path, &m->files, error));
    NBF_TRY_IN(nbf_safetensors_read(m->files, &m->stored, &metadata, error), error, "%s", path);
    json_decref(metadata);
    NBF_TRY(nbf_json_read_beside(path, "config.json", &m->config, error));
    return list_entries(m, error);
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
    nbf_model *model = calloc(1, sizeof *model);
    if (!model) return nbf_no_memory(sizeof *model, error);
    const nbf_status status = load(model, path, error);
    if (status != NBF_OK) {
        nbf_model_destroy(model);
        return status;
    }
    nbf_assign_roles(model, &o);
    *out = model;
    return NBF_OK;
}

void nbf_model_destroy(nbf_model *model) {
    if (!model) return;
    json_decref(model->places);
    json_decref(model->config);
    free(model->entries);
    nbf_stored_free(&model->stored);
    nbf_file_unmap_all(model->files);
    free(model);
}

size_t nbf_model_count(const nbf_model *model) { return model ? model->count : 0; }

nbf_status nbf_model_find(const nbf_model *model, const char *name, size_t *index,
                          nbf_error *error) {
    NBF_TRY(nbf_require(model, "model", error));
    NBF_TRY(nbf_require(name, "name", error));
    NBF_TRY(nbf_require(index, "index", error));
    const json_t *place = json_object_get(model->places, name);
    if (!place) return NBF_FAIL(error, NBF_INVALID, "the model has no tensor %s", name);
    *index = (size_t)json_integer_value(place);
    return NBF_OK;
}

static nbf_status check_index(const nbf_model *model, size_t index, nbf_error *error) {
    NBF_TRY(nbf_require(model, "model", error));
    if (index < model->count) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "entry %zu is not among the model's %zu", index,
                    model->count);
}

nbf_status nbf_model_describe(const nbf_model *model, size_t index, nbf_model_entry *entry,
                              nbf_error *error) {
    NBF_TRY(check_index(model, index, error));
    NBF_TRY(NBF_CHECK_TAG(entry, "entry", error));
    NBF_WRITE_TAGGED(entry, &model->entries[index].about);
    return NBF_OK;
}

static nbf_status read_plain(const nbf_stored *s, nbf_tensor *out, nbf_error *error) {
    if (!s->type)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not read type %s", s->format);
    if (!s->bytes)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "shape %s has no elements", NBF_SHAPE_TEXT(s));
    nbf_tensor t = {
        .size = sizeof t, .type = s->type, .rank = s->rank, .data = s->data, .bytes = s->bytes};
    memcpy(t.shape, s->shape, sizeof t.shape);
    NBF_WRITE_TAGGED(out, &t);
    return NBF_OK;
}

nbf_status nbf_model_tensor(const nbf_model *model, size_t index, nbf_tensor *out,
                            nbf_error *error) {
    NBF_TRY(check_index(model, index, error));
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    const nbf_stored *s = model->entries[index].stored;
    NBF_TRY_IN(read_plain(s, out, error), error, "%s: tensor %s", s->file->path, s->name);
    return NBF_OK;
}
