#include "io/model/doubts.h"

static nbf_status judge(const nbf_doubts *d, const nbf_entry *e, nbf_error *why) {
    const nbf_model_entry *about = &e->about;
    const bool weight = e->recipe || nbf_ends_with(about->name, ".weight");
    const bool table = e->kind == NBF_NAME_TOKENS || e->kind == NBF_NAME_EMBEDDING;
    const bool no_layer = about->rank < 2 || (table && !nbf_holds_codes(about));
    const char *rotation = weight ? nbf_cause_for(&d->rotated, about->name, no_layer) : NULL;
    const char *unknown = e->recipe ? nbf_cause_for(&d->unknown, about->name, false) : NULL;
    if (rotation)
        return NBF_FAIL(
            why, NBF_UNSUPPORTED,
            "it is stored rotated, which nibfold does not undo (accept %s to read it so)",
            rotation);
    if (unknown)
        return NBF_FAIL(
            why, NBF_UNSUPPORTED,
            "nibfold does not know %s, which may change its values (accept %s if it does not)",
            unknown, unknown);
    return NBF_OK;
}

nbf_status nbf_refuse_doubted(const nbf_doubts *d) {
    for (nbf_entry *e = d->model->entries; e < d->model->entries + d->model->count; e++) {
        nbf_error why = NBF_INIT(nbf_error);
        if (!e->problem && judge(d, e, &why) != NBF_OK)
            NBF_TRY(nbf_refuse_entry(e, &why, d->error));
    }
    return NBF_OK;
}
