/* Statuses and their messages. All of it is inline, so that the libraries share it without
 * exporting it. */
#ifndef NBF_ERRORS_H
#define NBF_ERRORS_H

#include <nibfold/graph.h>
#include <nibfold/weights.h>

#include "base/escape.h"
#include "base/sizes.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Returns from the calling function if `call` fails. */
#define NBF_TRY(call) \
    do { \
        const nbf_status nbf_tried = (call); \
        if (nbf_tried != NBF_OK) return nbf_tried; \
    } while (0)

/* Describes a failure in `error` and evaluates to `status`. */
#define NBF_FAIL(error, status, ...) (nbf_set_error(error, status, __VA_ARGS__), (status))

NBF_INLINE bool nbf_error_wanted(const nbf_error *error) {
    return error && error->size >= offsetof(nbf_error, message) + sizeof error->message;
}

/* The arguments may point into `error`. */
NBF_PRINTF(3, 4)
static inline void nbf_set_error(nbf_error *error, nbf_status status, const char *format, ...) {
    if (!nbf_error_wanted(error)) return;
    char text[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    error->status = status;
    nbf_escape(error->message, sizeof error->message, text);
}

/* Puts "context: " before the message of a call that has just returned `status`. */
NBF_PRINTF(3, 4)
static inline void nbf_add_context(nbf_error *error, nbf_status status, const char *format, ...) {
    if (status == NBF_OK || !nbf_error_wanted(error)) return;
    char context[sizeof error->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    nbf_set_error(error, status, "%s: %s", context, error->message);
}

/* NBF_TRY that adds context to the message. */
#define NBF_TRY_IN(call, error, ...) \
    do { \
        const nbf_status nbf_tried = (call); \
        nbf_add_context(error, nbf_tried, __VA_ARGS__); \
        if (nbf_tried != NBF_OK) return nbf_tried; \
    } while (0)

NBF_INLINE nbf_status nbf_require(const void *pointer, const char *name, nbf_error *error) {
    return pointer ? NBF_OK : NBF_FAIL(error, NBF_INVALID, "%s is NULL", name);
}

/* Begins a call that returns a handle, which must be NULL if it fails. */
#define NBF_CLEAR_HANDLE(out, error) \
    NBF_TRY(nbf_require((out) ? (*(out) = NULL, (out)) : NULL, "out", error))

NBF_INLINE nbf_status nbf_check_orientation(nbf_orientation orientation, nbf_error *error) {
    if ((unsigned)orientation <= NBF_KN) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%d is not an orientation", (int)orientation);
}

NBF_INLINE nbf_status nbf_no_memory(size_t bytes, nbf_error *error) {
    return NBF_FAIL(error, NBF_NO_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
}

/* "[2, 3]", by value so that it can stand among printf's arguments. */
typedef struct nbf_list_text {
    char text[184];
} nbf_list_text;

static inline nbf_list_text nbf_format_length(int64_t length) {
    nbf_list_text one = {"?"};
    if (length != NBF_UNKNOWN_LENGTH) snprintf(one.text, sizeof one.text, "%" PRId64, length);
    return one;
}

static inline nbf_list_text nbf_format_list(const int64_t *values, int count) {
    nbf_list_text list = {"["};
    size_t used = 1;
    for (int i = 0; i < count && i < 8; i++)
        used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%.20s",
                                 i ? ", " : "", nbf_format_length(values[i]).text);
    list.text[used] = ']';
    return list;
}

#define NBF_SHAPE_TEXT(shaped) nbf_format_list((shaped)->shape, (shaped)->rank).text

#endif
