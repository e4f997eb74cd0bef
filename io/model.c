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
    for (size_t i = 0; i < model->count; i++) nbf_entry_free(&model->entries[i]);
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
    NBF_WRITE_TAGGED(entry, &model->entries[index].about);
    return NBF_OK;
}

void nbf_model_evict(const nbf_model *model) {
    for (const nbf_file *file = model ? model->files : NULL; file; file = file->next)
        madvise((void *)file->data, file->bytes, MADV_DONTNEED);
}
