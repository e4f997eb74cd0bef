#include "io/json.h"

#include <stdlib.h>
#include <unistd.h>

/* The index of the next character that is not part of a string. */
static size_t skip_strings(const char *text, size_t bytes, size_t at) {
    while (at < bytes && text[at] == '"') {
        for (at++; at < bytes && text[at] != '"'; at++) at += text[at] == '\\';
        at++;
    }
    return at;
}

/* A parsed value takes about 100 bytes, however short its text, so the count is bounded first. */
static nbf_status check_limits(const char *text, size_t bytes, nbf_error *error) {
    const int64_t most_values = 8 * (int64_t)NBF_MAX_TENSORS;
    int64_t depth = 0, values = 0;
    for (size_t at = 0; (at = skip_strings(text, bytes, at)) < bytes; at++) {
        const bool opens = text[at] == '[' || text[at] == '{';
        depth += opens - (text[at] == ']' || text[at] == '}');
        values += opens || text[at] == ',';
        if (depth > NBF_MAX_NESTING)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "JSON nests deeper than the limit of %d",
                            NBF_MAX_NESTING);
        if (values > most_values)
            return NBF_FAIL(error, NBF_UNSUPPORTED,
                            "JSON has more than the limit of %" PRId64 " values", most_values);
    }
    return NBF_OK;
}

static nbf_status parse(const char *text, size_t bytes, size_t flags, json_t **out,
                        nbf_error *error) {
    NBF_TRY(check_limits(text, bytes, error));
    json_error_t problem;
    json_t *root = json_loadb(text, bytes, flags, &problem);
    if (!root)
        return NBF_FAIL(error, NBF_INVALID, "bad JSON at line %d, column %d: %s", problem.line,
                        problem.column, problem.text);
    if (!json_is_object(root)) {
        json_decref(root);
        return NBF_FAIL(error, NBF_INVALID, "the JSON is not an object");
    }
    *out = root;
    return NBF_OK;
}

nbf_status nbf_json_parse(const char *text, size_t bytes, json_t **out, nbf_error *error) {
    return parse(text, bytes, JSON_REJECT_DUPLICATES, out, error);
}

/* Nothing that we read from a configuration is NaN or infinite, so a zero may stand in. */
static void replace_non_finite(char *text, size_t bytes) {
    static const char *const words[] = {"NaN", "Infinity"};
    for (size_t at = 0; (at = skip_strings(text, bytes, at)) < bytes; at++) {
        for (size_t i = 0; i < NBF_COUNT(words); i++) {
            const size_t length = strlen(words[i]);
            if (length > bytes - at || memcmp(text + at, words[i], length) != 0) continue;
            memset(text + at, ' ', length);
            text[at] = '0';
        }
    }
}

nbf_status nbf_json_parse_edited(const nbf_file *file, json_t **out, nbf_error *error) {
    if (file->bytes > NBF_MAX_HEADER_BYTES)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "%zu bytes of JSON are more than the limit of %d",
                        file->bytes, NBF_MAX_HEADER_BYTES);
    if (file->bytes >= 2 && (!file->data[0] || !file->data[1] || file->data[0] >= 0xfe))
        return NBF_FAIL(error, NBF_INVALID, "the text looks like UTF-16: save it as UTF-8");
    char *text = malloc(file->bytes);
    if (!text) return nbf_no_memory(file->bytes, error);
    memcpy(text, file->data, file->bytes);
    if (file->bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) memset(text, ' ', 3);
    replace_non_finite(text, file->bytes);
    const nbf_status status = parse(text, file->bytes, JSON_DECODE_INT_AS_REAL, out, error);
    free(text);
    return status;
}

nbf_status nbf_json_read_file(const char *path, json_t **out, nbf_error *error) {
    nbf_file *file = NULL;
    NBF_TRY(nbf_file_map(path, &file, error));
    const nbf_status status = nbf_json_parse_edited(file, out, error);
    nbf_add_context(error, status, "%s", path);
    nbf_file_unmap_all(file);
    return status;
}

nbf_status nbf_json_read_beside(const char *path, const char *name, json_t **out,
                                nbf_error *error) {
    char *sibling = nbf_path_beside(path, name);
    if (!sibling) return nbf_no_memory(strlen(path), error);
    *out = NULL;
    const nbf_status status =
        access(sibling, F_OK) == 0 ? nbf_json_read_file(sibling, out, error) : NBF_OK;
    free(sibling);
    return status;
}
