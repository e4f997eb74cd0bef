/* A quantized weight that no family reads is a few plain arrays. None may pass for a layer, and its
 * codes, which can pose as floats, must not pass for values. */
#include "io/model/model.h"

typedef struct module {
    char name[1024];
} module;

static module module_of(const char *name) {
    module m;
    const char *leaf = nbf_leaf_of(name);
    snprintf(m.name, sizeof m.name, "%.*s", leaf == name ? 0 : (int)(leaf - 1 - name), name);
    return m;
}

/* Scales lie in their weight's module, or under the weight's own name. */
static bool has_scales(const json_t *scaled, const char *name) {
    return json_object_get(scaled, name) ||
           (strchr(name, '.') && json_object_get(scaled, module_of(name).name));
}

/* For an array of a type that we do not read. Most others are tables of integers or flags. */
static bool holds_a_weight(const nbf_model *m, const nbf_entry *e, bool scaled) {
    if (e->about.rank < 2 || !e->about.bytes || e->kind == NBF_NAME_SCALE) return false;
    if (nbf_ends_with(e->about.name, ".weight") || nbf_stored_as(e->stored, "I8") ||
        nbf_starts_with(e->stored->format, "F8_E4M3") ||
        nbf_starts_with(e->stored->format, "F8_E5M2"))
        return true;
    const bool table = e->kind == NBF_NAME_TABLE || e->kind == NBF_NAME_BIAS ||
                       nbf_stored_as(e->stored, "I64") || nbf_stored_as(e->stored, "BOOL");
    return !table && (scaled || m->settings.all);
}

static nbf_status mark(const nbf_model *m, nbf_entry *e, bool scaled, nbf_error *error) {
    nbf_model_entry *about = &e->about;
    const bool beside_scales = scaled && about->rank >= 2 && e->kind != NBF_NAME_BIAS &&
                               e->kind != NBF_NAME_SCALE && e->kind != NBF_NAME_ROUTER;
    if (beside_scales || (e->kind == NBF_NAME_SCALE && about->rank >= 2))
        about->keep = NBF_KEEP_PART;
    if (about->problem && holds_a_weight(m, e, scaled)) about->keep = NBF_KEEP_UNREAD;
    if (about->problem || !beside_scales || m->settings.method != NBF_METHOD_LACKED) return NBF_OK;
    nbf_error why = NBF_INIT(nbf_error);
    nbf_refuse_method(&m->settings, &why);
    return nbf_refuse_entry(e, &why, error);
}

static nbf_status mark_all(nbf_model *m, json_t *scaled, nbf_error *error) {
    for (const nbf_entry *e = m->entries; e < m->entries + m->count; e++)
        if (e->kind == NBF_NAME_SCALE &&
            json_object_set_nocheck(scaled, module_of(e->about.name).name, json_true()))
            return nbf_no_memory(strlen(e->about.name), error);
    for (nbf_entry *e = m->entries; e < m->entries + m->count; e++) {
        if (e->about.problem && !e->about.array) e->about.keep = NBF_KEEP_UNREAD;
        if (e->about.keep || nbf_holds_codes(&e->about) || !e->about.array) continue;
        NBF_TRY(mark(m, e, has_scales(scaled, e->about.name), error));
    }
    return NBF_OK;
}

nbf_status nbf_mark_loose_parts(nbf_model *m, nbf_error *error) {
    json_t *scaled = json_object(); /* the modules that have scales */
    if (!scaled) return nbf_no_memory(sizeof *m, error);
    const nbf_status status = mark_all(m, scaled, error);
    json_decref(scaled);
    return status;
}
