#include "io/containers/metadata.h"

#include <math.h>
#include <stdlib.h>

void nbf_set_boolean(nbf_metadata *value, bool truth) {
    value->kind = NBF_METADATA_BOOLEAN;
    value->integer = truth;
}

void nbf_set_integer(nbf_metadata *value, int64_t integer) {
    value->kind = NBF_METADATA_INTEGER;
    value->integer = integer;
    value->real = (double)integer;
}

/* These comparisons are quiet: a host may trap on NaN. */
static bool is_whole(double real) {
    return isgreaterequal(real, -0x1p63) && isless(real, 0x1p63) && real == trunc(real);
}

void nbf_set_real(nbf_metadata *value, double real) {
    value->kind = NBF_METADATA_REAL;
    value->integer = is_whole(real) ? (int64_t)real : 0;
    value->real = real;
}

static nbf_status copy_text(const char *text, size_t bytes, const char **out, nbf_error *error) {
    char *copy = calloc(bytes + 1, 1);
    if (!copy) return nbf_no_memory(bytes + 1, error);
    *out = memcpy(copy, text, bytes);
    return NBF_OK;
}

nbf_status nbf_set_key(nbf_metadata_node *node, const char *text, size_t bytes, nbf_error *error) {
    return copy_text(text, bytes, &node->value.key, error);
}

nbf_status nbf_set_string(nbf_metadata_node *node, const char *text, size_t bytes,
                          nbf_error *error) {
    node->value.kind = NBF_METADATA_STRING;
    node->value.count = bytes;
    return copy_text(text, bytes, &node->value.text, error);
}

nbf_status nbf_set_items(nbf_metadata_node *node, nbf_metadata_kind kind, size_t count,
                         nbf_error *error) {
    node->items = count ? calloc(count, sizeof *node->items) : NULL;
    if (count && !node->items) return nbf_no_memory(count * sizeof *node->items, error);
    node->value.kind = kind;
    node->value.count = count;
    return NBF_OK;
}

/* 0 unless the object stands for a number that is not finite. */
static double tagged_float(const json_t *object) {
    const char *word = json_object_size(object) == 1 ? nbf_json_text(object, NBF_FLOAT_KEY) : "";
    if (strcmp(word, "NaN") == 0) return NAN;
    if (strcmp(word, "Infinity") == 0) return INFINITY;
    return strcmp(word, "-Infinity") == 0 ? -INFINITY : 0;
}

static nbf_status set_object(nbf_metadata_node *node, json_t *object, nbf_error *error) {
    const double tagged = tagged_float(object);
    if (!isfinite(tagged)) {
        nbf_set_real(&node->value, tagged);
        return NBF_OK;
    }
    NBF_TRY(nbf_set_items(node, NBF_METADATA_OBJECT, json_object_size(object), error));
    void *member = json_object_iter(object);
    for (size_t i = 0; i < node->value.count; i++, member = json_object_iter_next(object, member)) {
        const char *key = json_object_iter_key(member);
        NBF_TRY(nbf_set_key(&node->items[i], key, strlen(key), error));
        NBF_TRY(nbf_set_json(&node->items[i], json_object_iter_value(member), error));
    }
    return NBF_OK;
}

static nbf_status set_array(nbf_metadata_node *node, json_t *array, nbf_error *error) {
    NBF_TRY(nbf_set_items(node, NBF_METADATA_ARRAY, json_array_size(array), error));
    for (size_t i = 0; i < node->value.count; i++)
        NBF_TRY(nbf_set_json(&node->items[i], json_array_get(array, i), error));
    return NBF_OK;
}

nbf_status nbf_set_json(nbf_metadata_node *node, json_t *json, nbf_error *error) {
    switch (json_typeof(json)) {
    case JSON_OBJECT: return set_object(node, json, error);
    case JSON_ARRAY: return set_array(node, json, error);
    case JSON_STRING:
        return nbf_set_string(node, json_string_value(json), json_string_length(json), error);
    case JSON_INTEGER: nbf_set_integer(&node->value, json_integer_value(json)); break;
    case JSON_REAL: nbf_set_real(&node->value, json_real_value(json)); break;
    case JSON_TRUE:
    case JSON_FALSE: nbf_set_boolean(&node->value, json_is_true(json)); break;
    case JSON_NULL: node->value.kind = NBF_METADATA_NULL; break;
    }
    return NBF_OK;
}

static void release(nbf_metadata_node *node) {
    for (size_t i = 0; node->items && i < node->value.count; i++) release(&node->items[i]);
    free(node->items);
    free((void *)node->value.key);
    free((void *)node->value.text);
}

void nbf_metadata_destroy(nbf_metadata *root) {
    if (root) release((nbf_metadata_node *)root);
    free(root);
}

const nbf_metadata *nbf_metadata_item(const nbf_metadata *parent, size_t index) {
    const nbf_metadata_node *node = (const nbf_metadata_node *)parent;
    return node && node->items && index < parent->count ? &node->items[index].value : NULL;
}

/* A key that is the whole path comes before keys within keys. */
static const nbf_metadata *find(const nbf_metadata *object, const char *path) {
    const nbf_metadata *within = NULL;
    for (size_t i = 0; object->kind == NBF_METADATA_OBJECT && i < object->count; i++) {
        const nbf_metadata *item = nbf_metadata_item(object, i);
        if (!item || !nbf_starts_with(path, item->key)) continue;
        const char *rest = path + strlen(item->key);
        if (!*rest) return item;
        if (*rest == '.' && !within) within = find(item, rest + 1);
    }
    return within;
}

static bool will_do(const nbf_metadata *value, nbf_metadata_kind kind) {
    if (kind == NBF_METADATA_ANY || kind == value->kind) return true;
    if (kind == NBF_METADATA_REAL) return value->kind == NBF_METADATA_INTEGER;
    return kind == NBF_METADATA_INTEGER && value->kind == NBF_METADATA_REAL &&
           is_whole(value->real);
}

nbf_status nbf_metadata_find(const nbf_metadata *object, const char *path, nbf_metadata_kind kind,
                             const nbf_metadata **out, nbf_error *error) {
    static const char *const kinds[] = {
        [NBF_METADATA_NULL] = "null",          [NBF_METADATA_BOOLEAN] = "a boolean",
        [NBF_METADATA_INTEGER] = "an integer", [NBF_METADATA_REAL] = "a real number",
        [NBF_METADATA_STRING] = "a string",    [NBF_METADATA_ARRAY] = "an array",
        [NBF_METADATA_OBJECT] = "an object"};
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(nbf_require(object, "object", error));
    NBF_TRY(nbf_require(path, "path", error));
    if ((size_t)kind >= NBF_COUNT(kinds))
        return NBF_FAIL(error, NBF_INVALID, "%d is not a kind of metadata", (int)kind);
    const nbf_metadata *value = find(object, path);
    if (!value) return NBF_FAIL(error, NBF_INVALID, "the metadata has no key %s", path);
    if (!will_do(value, kind))
        return NBF_FAIL(error, NBF_INVALID, "key %s is %s, not %s", path, kinds[value->kind],
                        kinds[kind]);
    *out = value;
    return NBF_OK;
}
