/* JSON through Jansson, within our limits. */
#ifndef NBF_IO_JSON_H
#define NBF_IO_JSON_H

#include "io/file.h"

#include <jansson.h>

/* Parses a header that a program wrote: an object, in strict JSON, with no key twice. */
nbf_status nbf_json_parse(const char *text, size_t bytes, json_t **out, nbf_error *error);

/* nbf_json_read_file on a file that is in memory. */
nbf_status nbf_json_parse_edited(const nbf_file *file, json_t **out, nbf_error *error);

/* Reads a file that a person may have edited. It may have a byte-order mark, and Python's NaN and
 * Infinity. All its numbers become reals. */
nbf_status nbf_json_read_file(const char *path, json_t **out, nbf_error *error);

/* The same for a file beside `path`; `*out` is NULL if there is no such file. */
nbf_status nbf_json_read_beside(const char *path, const char *name, json_t **out, nbf_error *error);

/* The string at `key`, or "" if there is none. `object` may be NULL. */
NBF_INLINE const char *nbf_json_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

#endif
