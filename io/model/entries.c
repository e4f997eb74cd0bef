/* From stored tensors to the entries that callers see. */
#include "io/containers/packed.h"
#include "io/model/amendments.h"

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

static nbf_status describe_packed(const nbf_model *m, nbf_entry *e, nbf_error *error) {
    nbf_model_entry about = e->about;
    const nbf_status recorded = nbf_read_weight_record(m->contents.metadata, &about, error);
    if (!about.packed) return recorded;
    e->about.array = about.array = NULL;
    e->about.packed = true;
    NBF_TRY(recorded);
    nbf_weights *weights = NULL;
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    NBF_TRY(nbf_weights_open(e->stored->data, e->stored->bytes, &weights, error));
    const nbf_status status = nbf_weights_describe(weights, &info, error);
    nbf_weights_destroy(weights);
    NBF_TRY(status);
    NBF_TRY(nbf_check_packed_shape(&about, &info, error));
    snprintf(e->format, sizeof e->format, "nibfold-%s", nbf_type_name(info.type));
    about.format = e->format;
    about.type = info.type;
    e->has_table = info.has_table;
    about.block = info.block_k;
    e->span = nbf_max(info.block_k, info.super_block_k);
    about.orientation_reason = "the packed file records it";
    e->about = about;
    return NBF_OK;
}

static nbf_status describe(const nbf_model *m, const nbf_model_options *options, nbf_entry *e,
                           nbf_error *error) {
    const nbf_stored *s = e->stored;
    if (s->in_gguf) return describe_gguf(e, error);
    NBF_TRY(describe_packed(m, e, error));
    if (e->about.packed) return NBF_OK;
    NBF_TRY(nbf_describe_quantized(&m->contents, &m->settings, options, e, error));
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
    if (describe(m, options, e, &why) != NBF_OK) return nbf_set_problem(e, &why, error);
    return nbf_find_factor(m, e, &why) == NBF_OK ? NBF_OK : nbf_refuse_entry(e, &why, error);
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
    m->entries = calloc(m->contents.stored.count + 1, sizeof *m->entries);
    m->places = json_object();
    if (!m->entries || !m->places)
        return nbf_no_memory(m->contents.stored.count * sizeof *m->entries, error);
    for (size_t i = 0; i < m->contents.stored.count; i++)
        NBF_TRY(
            make_entry(m, options, &m->entries[m->count++], &m->contents.stored.items[i], error));
    drop_hidden(m);
    for (size_t i = 0; i < m->count; i++) {
        nbf_entry *e = &m->entries[i];
        e->kind = nbf_kind_of_name(e->about.name);
        if (nbf_find_entry(m, e->about.name))
            return NBF_FAIL(error, NBF_INVALID,
                            "%s: tensor %s is stored twice, in different formats",
                            e->stored->file->path, e->about.name);
        if (json_object_set_new_nocheck(m->places, e->about.name, json_integer((json_int_t)i)))
            return nbf_no_memory(strlen(e->about.name), error);
    }
    return NBF_OK;
}
