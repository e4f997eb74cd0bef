/* JSON before it is parsed: our limits, and Python's dialect. */
#ifndef NBF_IO_JSON_TEXT_H
#define NBF_IO_JSON_TEXT_H

#include "io/system/file.h"

/* The one key of a safetensors header that is no tensor. */
#define NBF_METADATA_KEY "__metadata__"

/* A number that is not finite is an object with only this key, as transformers writes it. */
#define NBF_FLOAT_KEY "__float__"

/* The first checks only the length, and the second the depth and the counts too. */
nbf_status nbf_json_check_length(size_t bytes, nbf_error *error);
nbf_status nbf_json_check_limits(const char *text, size_t bytes, nbf_error *error);

/* Rewrites what Python reads and Jansson does not. A byte-order mark goes. NaN and Infinity become
 * objects, and integers of over 64 bits reals. Half a surrogate pair, and a zero in a key, become
 * U+FFFD. Returns the length of the result, and writes it unless `out` is NULL. */
size_t nbf_json_from_python(const char *text, size_t bytes, char *out);

#endif
