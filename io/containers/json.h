/* JSON through Jansson, within our limits. */
#ifndef NBF_IO_JSON_H
#define NBF_IO_JSON_H

#include "io/containers/json_text.h"

#include <jansson.h>

/* Parses a header that a program wrote: an object, in strict JSON, with no key twice. */
nbf_status nbf_json_parse(const char *text, size_t bytes, json_t **out, nbf_error *error);

/* Parses an object that Python wrote, or a person edited: see nbf_json_from_python. */
nbf_status nbf_json_parse_edited(const char *text, size_t bytes, json_t **out, nbf_error *error);

/* Compact text, for free(); NULL if memory runs out. */
char *nbf_json_dump(const json_t *value);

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
