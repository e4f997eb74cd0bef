/* From stored tensors to the entries that callers see. */
#include "io/amendments.h"
#include "io/packed.h"

#include <stdlib.h>

static nbf_status describe_gguf(nbf_entry *e, nbf_error *error) {
    const nbf_stored *s = e->stored;
    nbf_tensor t = NBF_INIT(nbf_tensor);
    size_t one_value = 0;
    if (nbf_gguf_size(s->ggml_type, 0, NULL, &one_value, NULL) != NBF_OK) e->about.array = NULL;
    if (!nbf_stored_count(s))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "shape %s has no elements", NBF_SHAPE_TEXT(s));
    NBF_TRY(nbf_describe_gguf(s->ggml_type, s->rank, s->shape, &t, error));
    e->about.type = t.type;
    e->has_table = t.table.type;
    e->about.block = t.scale.type ? t.scale.block[t.rank - 1] : 0;
    e->span = t.super_scale.type ? t.super_scale.block[t.rank - 1] : e->about.block;
    return NBF_OK;
}

static nbf_status describe(const nbf_model *m, const nbf_model_options *options, nbf_entry *e,
                           nbf_error *error) {
    const nbf_stored *s = e->stored;
    if (s->in_gguf) return describe_gguf(e, error);
    NBF_TRY(nbf_describe_packed(m, e, error));
    if (e->about.packed) return NBF_OK;
    NBF_TRY(nbf_describe_quantized(m, options, e, error));
    if (e->recipe) return NBF_OK;
    const char *method = nbf_method_name(&m->settings);
    if (!s->type)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not read type %s%s%s%s", s->format,
                        nbf_type_of_codes(s) ? " without a scale that it knows" : "",
                        *method ? " under quant_method " : "", method);
    if (!s->bytes)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "shape %s has no elements", NBF_SHAPE_TEXT(s));
    e->about.type = s->type;
    return NBF_OK;
}

static nbf_status set_problem(nbf_entry *e, nbf_error *why, nbf_error *error) {
    if (why->status == NBF_NO_MEMORY) return NBF_FAIL(error, NBF_NO_MEMORY, "%s", why->message);
    nbf_add_context(why, why->status, "%s: tensor %s", e->stored->file->path, e->about.name);
    e->about.status = why->status;
    e->about.problem = e->problem = strdup(why->message);
    return e->problem ? NBF_OK : nbf_no_memory(sizeof *why, error);
}

nbf_status nbf_refuse_entry(nbf_entry *e, nbf_error *why, nbf_error *error) {
    e->about.keep = NBF_KEEP_UNREAD;
    e->about.type = NBF_TYPE_DEFAULT;
    return set_problem(e, why, error);
}

static nbf_status make_entry(const nbf_model *m, const nbf_model_options *options, nbf_entry *e,
                             const nbf_stored *s, nbf_error *error) {
    *e = (nbf_entry){.about = {.size = sizeof e->about,
                               .name = s->name,
                               .file = s->file->path,
                               .format = s->format,
                               .rank = s->rank,
                               .bytes = s->bytes,
                               .array = s->data,
                               .raw_count = 1},
                     .stored = s};
    memcpy(e->about.shape, s->shape, sizeof s->shape);
    nbf_error why = NBF_INIT(nbf_error);
    if (describe(m, options, e, &why) != NBF_OK) return set_problem(e, &why, error);
    return nbf_find_factor(m, e, &why) == NBF_OK ? NBF_OK : nbf_refuse_entry(e, &why, error);
}

void nbf_entry_free(nbf_entry *e) {
    free(e->recipe);
    free(e->name);
    free(e->problem);
}

/* Parts are known only once every entry is described, so they are dropped afterwards. */
static void drop_hidden(nbf_model *m) {
    size_t kept = 0;
    for (nbf_entry *e = m->entries; e < m->entries + m->count; e++) {
        assert(e->stored);
        if (e->stored->hidden) {
            nbf_entry_free(e);
            continue;
        }
        nbf_entry *place = &m->entries[kept++];
        *place = *e;
        if (*place->format) place->about.format = place->format;
    }
    m->count = kept;
}

nbf_status nbf_list_entries(nbf_model *m, const nbf_model_options *options, nbf_error *error) {
    m->entries = calloc(m->stored.count + 1, sizeof *m->entries);
    m->places = json_object();
    if (!m->entries || !m->places)
        return nbf_no_memory(m->stored.count * sizeof *m->entries, error);
    for (size_t i = 0; i < m->stored.count; i++)
        NBF_TRY(make_entry(m, options, &m->entries[m->count++], &m->stored.items[i], error));
    drop_hidden(m);
    for (size_t i = 0; i < m->count; i++) {
        nbf_entry *e = &m->entries[i];
        e->kind = nbf_kind_of_name(e->about.name);
        if (nbf_find_entry(m, e->about.name))
            return NBF_FAIL(error, NBF_INVALID, "%s: tensor %s is stored twice, in different forms",
                            e->stored->file->path, e->about.name);
        if (json_object_set_new_nocheck(m->places, e->about.name, json_integer((json_int_t)i)))
            return nbf_no_memory(strlen(e->about.name), error);
    }
    NBF_TRY(nbf_check_gptq_settings(m, error));
    NBF_TRY(nbf_find_true_shapes(m, error));
    NBF_TRY(nbf_refuse_doubtful(m, options, error));
    NBF_TRY(nbf_mark_loose_parts(m, error));
    nbf_assign_roles(m, options);
    return NBF_OK;
}
