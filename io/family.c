#include "io/family.h"

nbf_stored *nbf_sibling(const nbf_layer *l, const char *suffix) {
    char name[sizeof l->stem + 32];
    snprintf(name, sizeof name, "%s%s", l->stem, suffix);
    return nbf_find_stored(l->model, name);
}

const nbf_stored *nbf_claim(nbf_layer *l, const char *suffix) {
    nbf_stored *s = nbf_sibling(l, suffix);
    assert(l->part_count < NBF_MOST_PARTS);
    if (s) l->parts[l->part_count++] = s;
    return s;
}

nbf_buffer nbf_buffer_of(const nbf_stored *s) {
    if (!s) return (nbf_buffer){0};
    return (nbf_buffer){strcmp(s->format, "I8") == 0 ? NBF_I8 : s->type, s->data, s->bytes};
}

nbf_status nbf_need_matrix(const nbf_layer *l, const nbf_stored *s, const char *name) {
    if (!s) return NBF_FAIL(l->error, NBF_INVALID, "its %s is missing", name);
    if (s->rank < 2 || !nbf_stored_count(s))
        return NBF_FAIL(l->error, NBF_INVALID, "its %s has shape %s", name, NBF_SHAPE_TEXT(s));
    return NBF_OK;
}

int64_t nbf_setting(const json_t *object, const char *key) {
    const double value = json_number_value(json_object_get(object, key));
    return value >= 1 && value <= INT32_MAX ? (int64_t)value : 0;
}

int64_t nbf_block_for(int64_t k, int64_t groups, int64_t configured) {
    return configured && nbf_ceil_div(k, configured) == groups ? configured
                                                               : nbf_ceil_div(k, groups);
}

nbf_status nbf_give_foreign(nbf_layer *l, const nbf_foreign *f, const char *family,
                            const nbf_stored *stack) {
    nbf_entry *e = l->entry;
    NBF_TRY(nbf_foreign_check(f, l->error));
    e->foreign = *f;
    snprintf(e->format, sizeof e->format, "%s-%d", family, f->bits);
    e->about.format = e->format;
    e->about.type = f->bits <= 4 ? NBF_U4 : NBF_U8;
    e->about.block = nbf_min(f->block, f->k);
    if (!stack) {
        e->about.rank = 2;
        e->about.shape[0] = f->n;
    }
    e->about.shape[e->about.rank - 1] = f->k;
    return NBF_OK;
}
