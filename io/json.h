/* JSON through Jansson, within our limits. */
#ifndef NBF_IO_JSON_H
#define NBF_IO_JSON_H

#include "io/file.h"

#include <jansson.h>

/* The one key of a safetensors header that is no tensor. */
#define NBF_METADATA_KEY "__metadata__"

/* A number that is not finite is an object with only this key, as transformers writes it. */
#define NBF_FLOAT_KEY "__float__"

/* Parses a header that a program wrote: an object, in strict JSON, with no key twice. */
nbf_status nbf_json_parse(const char *text, size_t bytes, json_t **out, nbf_error *error);

/* Parses an object that Python wrote, or a person edited: see nbf_json_from_python. */
nbf_status nbf_json_parse_edited(const char *text, size_t bytes, json_t **out, nbf_error *error);

/* Both of those check this first. */
nbf_status nbf_json_check_limits(const char *text, size_t bytes, nbf_error *error);

/* Compact text, for free(); NULL if memory runs out. */
char *nbf_json_dump(const json_t *value);

/* Rewrites what Python reads and Jansson does not. A byte-order mark goes. NaN and Infinity become
 * objects, and integers of over 64 bits reals. Half a surrogate pair, and a zero in a key, become
 * U+FFFD. Returns the length of the result, and writes it unless `out` is NULL. */
size_t nbf_json_from_python(const char *text, size_t bytes, char *out);

NBF_INLINE bool nbf_json_is_space(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

/* The end of the string, the word or the single character that starts at `at`. */
size_t nbf_json_token_end(const char *text, size_t bytes, size_t at);

NBF_INLINE size_t nbf_json_skip_spaces(const char *text, size_t bytes, size_t at) {
    while (at < bytes && nbf_json_is_space(text[at])) at++;
    return at;
}

/* Takes the reference to `value`, which is NULL if memory ran out. `key` must be UTF-8. */
nbf_status nbf_json_set(json_t *object, const char *key, json_t *value, nbf_error *error);

/* The string at `key`, or "" if there is none. `object` may be NULL. */
NBF_INLINE const char *nbf_json_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* 0 if it is absent or no positive int. */
NBF_INLINE int64_t nbf_setting(const json_t *object, const char *key) {
    const double value = json_number_value(json_object_get(object, key));
    return value >= 1 && value <= INT32_MAX ? (int64_t)value : 0;
}

#endif
