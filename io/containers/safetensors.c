#include "io/containers/safetensors.h"

static const struct dtype {
    const char *name;
    int bits;
    nbf_type type;
} dtypes[] = {
    {"F32", 32, NBF_F32},  {"F16", 16, NBF_F16},  {"BF16", 16, NBF_BF16}, {"I8", 8, 0},
    {"U8", 8, 0},          {"BOOL", 8, 0},        {"I16", 16, 0},         {"U16", 16, 0},
    {"I32", 32, 0},        {"U32", 32, 0},        {"I64", 64, 0},         {"U64", 64, 0},
    {"F64", 64, 0},        {"C64", 64, 0},        {"F8_E4M3", 8, 0},      {"F8_E5M2", 8, 0},
    {"F8_E8M0", 8, 0},     {"F6_E2M3", 6, 0},     {"F6_E3M2", 6, 0},      {"F4", 4, 0},
    {"F8_E4M3FNUZ", 8, 0}, {"F8_E5M2FNUZ", 8, 0},
};

static bool read_size(const json_t *array, size_t index, int64_t *size) {
    const json_t *value = json_array_get(array, index);
    *size = json_integer_value(value);
    return json_is_integer(value) && *size >= 0;
}

static nbf_status read_shape(const json_t *shape, nbf_stored *t, nbf_error *error) {
    if (!json_is_array(shape)) return NBF_FAIL(error, NBF_INVALID, "it has no shape");
    if (json_array_size(shape) > NBF_MAX_RANK)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "rank %zu is more than the limit of %d",
                        json_array_size(shape), NBF_MAX_RANK);
    t->rank = (int)json_array_size(shape);
    for (int axis = 0; axis < t->rank; axis++)
        if (!read_size(shape, (size_t)axis, &t->shape[axis]))
            return NBF_FAIL(error, NBF_INVALID,
                            "axis %d: the length is not a whole number of 0 or more", axis);
    return NBF_OK;
}

static nbf_status read_place(const json_t *offsets, size_t base, nbf_stored *t, nbf_error *error) {
    int64_t begin = 0, end = 0;
    if (json_array_size(offsets) != 2 || !read_size(offsets, 0, &begin) ||
        !read_size(offsets, 1, &end))
        return NBF_FAIL(error, NBF_INVALID, "data_offsets is not two whole numbers of 0 or more");
    if (end < begin)
        return NBF_FAIL(error, NBF_INVALID,
                        "data_offsets run backwards, from %" PRId64 " to %" PRId64, begin, end);
    if ((size_t)end > t->file->bytes - base)
        return NBF_FAIL(
            error, NBF_INVALID,
            "it ends at byte %zu, past the end of the file at %zu: is the download truncated?",
            base + (size_t)end, t->file->bytes);
    t->data = t->file->data + base + begin;
    t->bytes = (size_t)(end - begin);
    return NBF_OK;
}

nbf_status nbf_safetensors_check(nbf_stored *t, const char *dtype_name, nbf_error *error) {
    if (!*dtype_name) return NBF_FAIL(error, NBF_INVALID, "it has no dtype");
    NBF_TRY(nbf_stored_check_shape(t, error));
    nbf_escape(t->format, sizeof t->format, dtype_name);
    for (const struct dtype *d = dtypes; d < dtypes + NBF_COUNT(dtypes); d++) {
        if (strcmp(d->name, dtype_name) != 0) continue;
        const int64_t bytes = nbf_ceil_div(nbf_stored_count(t) * d->bits, 8);
        t->type = d->type;
        if ((size_t)bytes != t->bytes)
            return NBF_FAIL(error, NBF_INVALID, "%s of shape %s takes %" PRId64 " bytes, not %zu",
                            d->name, NBF_SHAPE_TEXT(t), bytes, t->bytes);
    }
    return NBF_OK;
}

static nbf_status read_tensor(const json_t *record, size_t base, nbf_stored *t, nbf_error *error) {
    if (!json_is_object(record))
        return NBF_FAIL(error, NBF_INVALID, "it has no dtype, shape or data_offsets");
    NBF_TRY(read_shape(json_object_get(record, "shape"), t, error));
    NBF_TRY(read_place(json_object_get(record, "data_offsets"), base, t, error));
    return nbf_safetensors_check(t, nbf_json_text(record, "dtype"), error);
}

static nbf_status read_tensors(json_t *header, const nbf_file *file, size_t base,
                               nbf_stored_list *list, nbf_error *error) {
    const size_t first = list->count;
    const char *name = NULL;
    json_t *record = NULL;
    json_object_foreach(header, name, record) {
        if (strcmp(name, NBF_METADATA_KEY) == 0) continue;
        nbf_stored t = {.file = file, .ordinal = list->count - first};
        NBF_TRY_IN(read_tensor(record, base, &t, error), error, "tensor %s", name);
        NBF_TRY(nbf_stored_add(list, &t, name, strlen(name), error));
    }
    return nbf_stored_arrange(list, first, error);
}

nbf_status nbf_safetensors_read(const nbf_file *file, nbf_stored_list *list, json_t **metadata,
                                nbf_error *error) {
    uint64_t length = 0;
    if (file->bytes < sizeof length + 2)
        return NBF_FAIL(error, NBF_INVALID,
                        "%zu bytes are too few for a model: is the download truncated?",
                        file->bytes);
    const char *text = (const char *)file->data + sizeof length;
    memcpy(&length, file->data, sizeof length);
    if (memcmp(file->data, "PK\3\4", 4) == 0 && text[0] != '{')
        return NBF_FAIL(error, NBF_UNSUPPORTED,
                        "a zip archive, such as a PyTorch checkpoint: convert it to safetensors");
    if (!text[0] || !strchr("{ \t\r\n", text[0]))
        return NBF_FAIL(error, NBF_INVALID,
                        "not a model file: it has no GGUF or safetensors header");
    if (length > NBF_MAX_HEADER_BYTES)
        return NBF_FAIL(error, NBF_UNSUPPORTED,
                        "the header claims %" PRIu64 " bytes, more than the limit of %d", length,
                        NBF_MAX_HEADER_BYTES);
    if (length > file->bytes - sizeof length)
        return NBF_FAIL(error, NBF_INVALID,
                        "the header claims %" PRIu64
                        " bytes, but the file has %zu: is the download truncated?",
                        length, file->bytes);
    json_t *header = NULL;
    NBF_TRY_IN(nbf_json_parse(text, length, &header, error), error, "header");
    const nbf_status status = read_tensors(header, file, sizeof length + length, list, error);
    if (status == NBF_OK) *metadata = json_incref(json_object_get(header, NBF_METADATA_KEY));
    json_decref(header);
    return status;
}
