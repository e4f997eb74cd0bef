/* Opening a model and looking into it. */
#include "io/model.h"

#include <stdlib.h>
#include <sys/mman.h>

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
    nbf_status status = nbf_open_files(model, path, error);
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
    json_decref(model->quantization);
    json_decref(model->config);
    for (size_t i = 0; i < model->count; i++) {
        free(model->entries[i].name);
        free(model->entries[i].problem);
    }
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

static nbf_status check_readable(const nbf_model *model, size_t index, nbf_error *error) {
    NBF_TRY(check_index(model, index, error));
    const nbf_model_entry *about = &model->entries[index].about;
    return about->status == NBF_OK ? NBF_OK : NBF_FAIL(error, about->status, "%s", about->problem);
}

static nbf_status read_entry(const nbf_entry *e, nbf_tensor *t, nbf_error *error) {
    const nbf_stored *s = e->stored;
    if (s->in_gguf)
        return nbf_import_gguf(s->ggml_type, s->rank, s->shape, s->data, s->bytes, t, error);
    if (e->foreign.scheme) return nbf_import(&e->foreign, t, error);
    if (!e->about.packed) {
        *t = (nbf_tensor){.size = sizeof *t, .type = s->type, .rank = s->rank, .data = s->data};
        memcpy(t->shape, s->shape, sizeof t->shape);
        return NBF_OK;
    }
    nbf_weights *weights = NULL;
    NBF_TRY(nbf_weights_open(s->data, s->bytes, &weights, error));
    const nbf_status status = nbf_weights_unpack(weights, e->about.orientation, t, error);
    nbf_weights_destroy(weights);
    return status;
}

static nbf_status read_as(const nbf_entry *e, int rank, const int64_t *shape, nbf_tensor *t,
                          nbf_error *error) {
    nbf_shape_op reshape = {.size = sizeof reshape, .kind = NBF_RESHAPE, .count = (size_t)rank};
    memcpy(reshape.args, shape, (size_t)rank * sizeof *shape);
    nbf_status status = read_entry(e, t, error);
    if (status == NBF_OK) status = nbf_fold(t, &reshape, 1, t, error);
    if (status != NBF_OK) nbf_tensor_release(t);
    nbf_add_context(error, status, "%s: tensor %s", e->stored->file->path, e->about.name);
    return status;
}

nbf_status nbf_model_tensor(const nbf_model *model, size_t index, nbf_tensor *out,
                            nbf_error *error) {
    NBF_TRY(check_readable(model, index, error));
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    const nbf_entry *e = &model->entries[index];
    nbf_tensor t = NBF_INIT(nbf_tensor);
    NBF_TRY(read_as(e, e->about.rank, e->about.shape, &t, error));
    NBF_WRITE_TAGGED(out, &t);
    return NBF_OK;
}

nbf_status nbf_model_weights(const nbf_model *model, size_t index, nbf_weights **out,
                             nbf_error *error) {
    NBF_TRY(nbf_require(out, "out", error));
    *out = NULL;
    NBF_TRY(check_readable(model, index, error));
    const nbf_entry *e = &model->entries[index];
    if (e->about.packed) return nbf_weights_open(e->stored->data, e->stored->bytes, out, error);
    const nbf_weights_options options = {.size = sizeof options,
                                         .orientation = e->about.orientation};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    NBF_TRY(read_as(e, 2, (int64_t[]){-1, e->about.rank ? e->about.shape[e->about.rank - 1] : 1},
                    &t, error));
    const nbf_status status = nbf_weights_pack(&t, &options, out, error);
    nbf_tensor_release(&t);
    return status;
}

void nbf_model_evict(const nbf_model *model) {
    for (const nbf_file *file = model ? model->files : NULL; file; file = file->next)
        madvise((void *)file->data, file->bytes, MADV_DONTNEED);
}
