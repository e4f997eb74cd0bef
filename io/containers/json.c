#include "io/containers/json.h"

#include <stdlib.h>

static nbf_status parse(const char *text, size_t bytes, size_t flags, json_t **out,
                        nbf_error *error) {
    json_error_t problem;
    NBF_TRY(nbf_json_check_limits(text, bytes, error));
    json_t *root = json_loadb(text, bytes, flags | JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    if (!root && !*problem.text) return nbf_no_memory(bytes, error);
    if (!root)
        return NBF_FAIL(error, NBF_INVALID, "bad JSON at line %d, column %d: %s", problem.line,
                        problem.column, problem.text);
    if (json_is_object(root)) {
        *out = root;
        return NBF_OK;
    }
    json_decref(root);
    return NBF_FAIL(error, NBF_INVALID, "bad JSON: it is not an object");
}

nbf_status nbf_json_parse(const char *text, size_t bytes, json_t **out, nbf_error *error) {
    return parse(text, bytes, JSON_REJECT_DUPLICATES, out, error);
}

nbf_status nbf_json_parse_edited(const char *text, size_t bytes, json_t **out, nbf_error *error) {
    NBF_TRY(nbf_json_check_length(bytes, error));
    if (bytes >= 2 && (!text[0] || !text[1] || (uint8_t)text[0] >= 0xfe))
        return NBF_FAIL(error, NBF_INVALID, "the text looks like UTF-16: save it as UTF-8");
    const size_t length = nbf_json_from_python(text, bytes, NULL);
    char *strict = calloc(length + 1, 1);
    if (!strict) return nbf_no_memory(length + 1, error);
    nbf_json_from_python(text, bytes, strict);
    const nbf_status status = parse(strict, length, 0, out, error);
    free(strict);
    return status;
}

/* json_dumps would not notice that it has no memory for a key. */
char *nbf_json_dump(const json_t *value) {
    const size_t bytes = json_dumpb(value, NULL, 0, JSON_COMPACT);
    char *text = bytes ? calloc(bytes + 1, 1) : NULL;
    if (text && json_dumpb(value, text, bytes, JSON_COMPACT) == bytes) return text;
    free(text);
    return NULL;
}

nbf_status nbf_json_set(json_t *object, const char *key, json_t *value, nbf_error *error) {
    return json_object_set_new(object, key, value) ? nbf_no_memory(strlen(key), error) : NBF_OK;
}
