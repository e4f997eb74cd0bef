/* From stored tensors to the entries that callers see. */
#include "io/model.h"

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
    NBF_TRY(nbf_describe_gguf_compact(s->ggml_type, s->rank, s->shape, &t, error));
    e->about.compact_type = t.type;
    e->about.block = t.rank ? t.scale.block[t.rank - 1] : 0;
    return NBF_OK;
}

/* A packed weight's record is "ROLE ORIENTATION LENGTH...", in numbers. */
static nbf_status read_record(const char *record, nbf_model_entry *about, nbf_error *error) {
    int64_t numbers[2 + NBF_MAX_RANK];
    int count = 0;
    const char *next = record;
    for (char *end = NULL; *next && count < (int)NBF_COUNT(numbers); next = end) {
        numbers[count++] = strtoll(next, &end, 10);
        if (end == next || numbers[count - 1] < 0) break;
    }
    if (*next || count < 3 || numbers[0] > NBF_ROLE_TIED_EMBEDDING || numbers[1] > NBF_KN)
        return NBF_FAIL(error, NBF_INVALID, "its record \"%s\" is damaged", record);
    about->role = (nbf_role)numbers[0];
    about->orientation = (nbf_orientation)numbers[1];
    about->rank = count - 2;
    memcpy(about->shape, numbers + 2, (size_t)about->rank * sizeof *numbers);
    return NBF_OK;
}

static nbf_status describe_packed(nbf_entry *e, const char *record, nbf_error *error) {
    e->about.array = NULL;
    e->about.packed = true;
    nbf_model_entry about = e->about;
    nbf_weights *weights = NULL;
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    NBF_TRY(read_record(record, &about, error));
    NBF_TRY(nbf_weights_open(e->stored->data, e->stored->bytes, &weights, error));
    const nbf_status status = nbf_weights_describe(weights, &info, error);
    nbf_weights_destroy(weights);
    NBF_TRY(status);
    NBF_TRY(nbf_check_packed_shape(&about, &info, error));
    snprintf(e->format, sizeof e->format, "nibfold-%s", nbf_type_name(info.compact_type));
    about.format = e->format;
    about.type = info.type;
    about.compact_type = info.compact_type;
    about.block = info.block_k;
    about.orientation_reason = "the packed file records it";
    e->about = about;
    return NBF_OK;
}

nbf_status nbf_check_packed_shape(const nbf_model_entry *about, const nbf_weights_info *info,
                                  nbf_error *error) {
    bool fits = about->rank >= 1 && about->rank <= NBF_MAX_RANK;
    int64_t count = 1;
    for (int axis = 0; fits && axis < about->rank; axis++)
        fits = about->shape[axis] > 0 && nbf_multiply_sizes(count, about->shape[axis], &count);
    if (fits && count == info->n * info->k && about->shape[nbf_k_axis(about)] == info->k)
        return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "shape %s does not fit weights with N %" PRId64 " and K %" PRId64,
                    NBF_SHAPE_TEXT(about), info->n, info->k);
}

static nbf_status describe(const nbf_model *m, nbf_entry *e, nbf_error *error) {
    const nbf_stored *s = e->stored;
    if (s->in_gguf) return describe_gguf(e, error);
    char *key = nbf_text(NBF_WEIGHT_KEY "%s", s->name);
    if (!key) return nbf_no_memory(strlen(s->name), error);
    const char *record = nbf_json_text(m->metadata, key);
    free(key);
    if (*record) return describe_packed(e, record, error);
    NBF_TRY(nbf_describe_quantized(m, e, error));
    if (e->recipe) return NBF_OK;
    if (!s->type)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not read type %s%s", s->format,
                        nbf_type_of_codes(s) ? " without a scale that it knows" : "");
    if (!s->bytes)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "shape %s has no elements", NBF_SHAPE_TEXT(s));
    e->about.type = e->about.compact_type = s->type;
    return NBF_OK;
}

static nbf_status make_entry(const nbf_model *m, nbf_entry *e, const nbf_stored *s,
                             nbf_error *error) {
    *e = (nbf_entry){.about = {.name = s->name,
                               .file = s->file->path,
                               .format = s->format,
                               .rank = s->rank,
                               .bytes = s->bytes,
                               .array = s->data},
                     .stored = s};
    memcpy(e->about.shape, s->shape, sizeof s->shape);
    nbf_error why = NBF_INIT(nbf_error);
    e->about.status = describe(m, e, &why);
    if (e->about.status == NBF_OK) return NBF_OK;
    nbf_add_context(&why, e->about.status, "%s: tensor %s", s->file->path, e->about.name);
    e->about.problem = e->problem = strdup(why.message);
    return e->problem && e->about.status != NBF_NO_MEMORY ? NBF_OK
                                                          : nbf_no_memory(sizeof why, error);
}

static bool is_hidden(const nbf_model *m, const nbf_stored *s) {
    assert(s);
    return s->is_part || (nbf_is_packed_file(m) &&
                          strncmp(s->name, NBF_PADDING_NAME, strlen(NBF_PADDING_NAME)) == 0);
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
        if (is_hidden(m, e->stored)) {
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
        NBF_TRY(make_entry(m, &m->entries[m->count++], &m->stored.items[i], error));
    drop_hidden(m);
    for (size_t i = 0; i < m->count; i++) {
        const nbf_entry *e = &m->entries[i];
        if (json_object_get(m->places, e->about.name))
            return NBF_FAIL(error, NBF_INVALID, "%s: tensor %s is stored twice, in different forms",
                            e->stored->file->path, e->about.name);
        if (json_object_set_new_nocheck(m->places, e->about.name, json_integer((json_int_t)i)))
            return nbf_no_memory(strlen(e->about.name), error);
    }
    nbf_assign_roles(m, options);
    return NBF_OK;
}
