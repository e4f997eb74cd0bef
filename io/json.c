#include "io/json.h"

#include <errno.h>
#include <stdlib.h>

static bool ends_word(char c) {
    return c == ',' || c == ':' || c == '"' || c == '[' || c == ']' || c == '{' || c == '}' ||
           nbf_json_is_space(c);
}

size_t nbf_json_token_end(const char *text, size_t bytes, size_t at) {
    if (text[at] == '"') {
        for (at++; at < bytes && text[at] != '"'; at++) at += text[at] == '\\';
        return at < bytes ? at + 1 : bytes;
    }
    if (ends_word(text[at])) return at + 1;
    while (at < bytes && !ends_word(text[at])) at++;
    return at;
}

static nbf_status check_length(size_t bytes, nbf_error *error) {
    if (bytes <= NBF_MAX_HEADER_BYTES) return NBF_OK;
    return NBF_FAIL(error, NBF_UNSUPPORTED, "%zu bytes of JSON are more than the limit of %d",
                    bytes, NBF_MAX_HEADER_BYTES);
}

/* A parsed value takes about 100 bytes, however short its text, so the counts are bounded first. */
static nbf_status survey(const char *text, size_t bytes, size_t *longest_token, nbf_error *error) {
    static const char no_tensor[] = "\"" NBF_METADATA_KEY "\"";
    int depth = 0, values = 0, keys[NBF_MAX_NESTING + 1] = {0};
    NBF_TRY(check_length(bytes, error));
    for (size_t at = 0, end = 0; at < bytes; at = end) {
        end = nbf_json_token_end(text, bytes, at);
        if (end - at > *longest_token) *longest_token = end - at;
        const bool opens = text[at] == '[' || text[at] == '{';
        if (opens && depth == NBF_MAX_NESTING)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "JSON nests deeper than the limit of %d",
                            NBF_MAX_NESTING);
        if (opens) keys[++depth] = 0;
        if (depth && (text[at] == ']' || text[at] == '}')) depth--;
        if (end - at == strlen(no_tensor) && !memcmp(text + at, no_tensor, end - at)) keys[depth]--;
        if (text[at] == ':' && ++keys[depth] > NBF_MAX_TENSORS)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "more than the limit of %d tensors or keys",
                            NBF_MAX_TENSORS);
        if ((opens || text[at] == ',') && ++values > NBF_MAX_VALUES)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "JSON has more than the limit of %d values",
                            NBF_MAX_VALUES);
    }
    return NBF_OK;
}

nbf_status nbf_json_check_limits(const char *text, size_t bytes, nbf_error *error) {
    return survey(text, bytes, &(size_t){0}, error);
}

/* Jansson gathers each token in one buffer, and does not notice when that cannot grow: it then
 * drops a character, aborts or overruns. Its allocator is the host's to set, not ours. But the
 * buffer never shrinks, so the object gets a first key, on a line of its own, that is longer than
 * any of its tokens:
 *
 *     {"xxxxxxxx":0,
 *      "the": "object's own text"}
 *
 * Only that key can lose letters, which shows. It ends well past a power of two, so its last letter
 * asks for memory only if the buffer is stuck, and then the closing quote is withheld. */
typedef struct primed {
    char *text;
    size_t quote, bytes; /* where the key ends, and where the text does */
    size_t at;
} primed;

enum { KEY_START = 2 };
static const char after_key[] = "\":0,\n";

static nbf_status prime(const char *text, size_t bytes, primed *p, nbf_error *error) {
    size_t longest_token = 0, room = 16;
    NBF_TRY(survey(text, bytes, &longest_token, error));
    const size_t brace = nbf_json_skip_spaces(text, bytes, 0);
    if (brace == bytes || text[brace] != '{')
        return NBF_FAIL(error, NBF_INVALID, "bad JSON: it is not an object");
    while (room < longest_token) room *= 2;
    p->quote = room + 8;
    const size_t start = p->quote + sizeof after_key - 1;
    p->bytes = start + bytes;
    p->text = malloc(p->bytes);
    if (!p->text) return nbf_no_memory(p->bytes, error);
    memset(p->text, 'x', p->quote);
    p->text[0] = '{';
    p->text[1] = '"';
    memcpy(p->text + p->quote, after_key, start - p->quote);
    memcpy(p->text + start, text, bytes);
    p->text[start + brace] = ' ';
    const size_t next = nbf_json_skip_spaces(text, bytes, brace + 1);
    if (next < bytes && text[next] == '}') p->text[start - strlen(",\n")] = ' ';
    return NBF_OK;
}

static size_t feed(void *out, size_t room, void *context) {
    primed *p = context;
    const size_t last_letter = p->quote - 1;
    if (p->at == last_letter) errno = 0;
    if (p->at == p->quote && errno == ENOMEM) return 0;
    const size_t stop = p->at < last_letter ? last_letter : p->at < p->quote ? p->quote : p->bytes;
    const size_t bytes = stop - p->at < room ? stop - p->at : room;
    memcpy(out, p->text + p->at, bytes);
    p->at += bytes;
    return bytes;
}

/* For want of memory Jansson gives no message, or takes a whole string for a bad token. */
static bool blames_text(const json_error_t *problem, const primed *p) {
    if (!*problem->text || problem->line < 2) return false;
    const bool bad_token = nbf_starts_with(problem->text, "invalid token") ||
                           nbf_starts_with(problem->text, "string or '}' expected");
    return !bad_token || p->text[problem->position - 1] != '"';
}

static nbf_status parse(const char *text, size_t bytes, size_t flags, json_t **out,
                        nbf_error *error) {
    primed p = {0};
    json_error_t problem;
    NBF_TRY(prime(text, bytes, &p, error));
    json_t *root = json_load_callback(feed, &p, flags | JSON_ALLOW_NUL, &problem);
    const bool bad = !root && blames_text(&problem, &p);
    p.text[p.quote] = '\0';
    const bool whole = root && json_object_del(root, p.text + KEY_START) == 0;
    free(p.text);
    if (whole) {
        *out = root;
        return NBF_OK;
    }
    json_decref(root);
    if (!bad) return NBF_FAIL(error, NBF_NO_MEMORY, "out of memory for %zu bytes of JSON", bytes);
    return NBF_FAIL(error, NBF_INVALID, "bad JSON at line %d, column %d: %s", problem.line - 1,
                    problem.column, problem.text);
}

nbf_status nbf_json_parse(const char *text, size_t bytes, json_t **out, nbf_error *error) {
    return parse(text, bytes, JSON_REJECT_DUPLICATES, out, error);
}

nbf_status nbf_json_parse_edited(const char *text, size_t bytes, json_t **out, nbf_error *error) {
    NBF_TRY(check_length(bytes, error));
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
