/* Opening a model, step by step. */
#include "io/model/amendments.h"
#include "io/model/doubts.h"
#include "io/model/shards.h"

#include <stdlib.h>

static nbf_status read_files(nbf_model *m, const char *path, nbf_error *error) {
    char *chosen = NULL;
    nbf_status status =
        nbf_facts_of(path).kind == NBF_FOLDER ? nbf_choose_in_folder(path, &chosen, error) : NBF_OK;
    if (chosen) path = chosen;
    if (status == NBF_OK) status = nbf_open_shards(&m->contents, path, error);
    if (status == NBF_OK) status = nbf_attach_neighbours(m, path, error);
    free(chosen);
    return status;
}

static nbf_status warn_of_method(nbf_model *m, nbf_error *error) {
    if (m->settings.method != NBF_METHOD_LACKED) return NBF_OK;
    nbf_error warning = NBF_INIT(nbf_error);
    nbf_refuse_method(&m->settings, &warning);
    return nbf_warn(m, warning.message, error);
}

static nbf_status raise_doubts(nbf_model *m, const nbf_model_options *options, nbf_error *error) {
    nbf_doubts d = {.model = m, .accepted = options->accept, .error = error};
    nbf_status status = nbf_doubt_rotations(&d);
    if (status == NBF_OK) status = nbf_doubt_unknowns(&d);
    if (status == NBF_OK) status = nbf_refuse_doubted(&d);
    nbf_targets_free(&d.rotated);
    nbf_targets_free(&d.unknown);
    return status;
}

nbf_status nbf_interpret_contents(nbf_model *m, const nbf_model_options *options,
                                  nbf_error *error) {
    NBF_TRY(nbf_read_settings(&m->contents, &m->settings, error));
    NBF_TRY(warn_of_method(m, error));
    NBF_TRY(nbf_list_entries(m, options, error));
    NBF_TRY(nbf_check_gptq_settings(&m->settings, m->entries, m->count, error));
    NBF_TRY(nbf_find_true_shapes(m, error));
    NBF_TRY(raise_doubts(m, options, error));
    NBF_TRY(nbf_mark_loose_parts(m, error));
    nbf_assign_roles(m);
    nbf_assign_orientations(m, options);
    return NBF_OK;
}

nbf_status nbf_model_open(const char *path, const nbf_model_options *options, nbf_model **out,
                          nbf_error *error) {
    nbf_model_options o = NBF_INIT(nbf_model_options);
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(nbf_require(path, "path", error));
    if (options) NBF_TRY(NBF_READ_TAGGED(&o, options, "options", error));
    NBF_TRY(nbf_check_orientation(o.orientation, error));
    nbf_model *model = nbf_model_create();
    if (!model) return nbf_no_memory(sizeof *model, error);
    nbf_status status = read_files(model, path, error);
    if (status == NBF_OK) status = nbf_interpret_contents(model, &o, error);
    if (status == NBF_OK)
        *out = model;
    else
        nbf_model_destroy(model);
    return status;
}
