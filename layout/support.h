/* Errors, size-tagged structs and arithmetic on sizes, for every module. All of it is inline, so
 * the libraries share it without exporting it. */
#ifndef NBF_SUPPORT_H
#define NBF_SUPPORT_H

#include <nibfold/base.h>

#include "layout/compiler.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define NBF_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the calling function if `call` fails. */
#define NBF_TRY(call) \
    do { \
        const nbf_status nbf_tried = (call); \
        if (nbf_tried != NBF_OK) return nbf_tried; \
    } while (0)

/* Describes a failure in `error` and evaluates to `status`. */
#define NBF_FAIL(error, status, ...) (nbf_set_error(error, status, __VA_ARGS__), (status))

/* Elements in a tensor, and bytes in any buffer, stay below this, so sums and bit counts of a few
 * of them cannot overflow. */
#define NBF_SIZE_LIMIT ((int64_t)1 << 56)

NBF_INLINE int64_t nbf_min(int64_t a, int64_t b) { return a < b ? a : b; }
NBF_INLINE int64_t nbf_max(int64_t a, int64_t b) { return a > b ? a : b; }
NBF_INLINE int64_t nbf_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
NBF_INLINE int64_t nbf_round_up(int64_t a, int64_t b) { return nbf_ceil_div(a, b) * b; }

/* False if the product of two non-negative sizes reaches NBF_SIZE_LIMIT. */
NBF_INLINE bool nbf_multiply_sizes(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product) && *product < NBF_SIZE_LIMIT;
}

/* Mixes one more value into a hash. Not for hostile input. */
NBF_INLINE uint64_t nbf_hash(uint64_t hash, uint64_t value) {
    hash = (hash + value + 1) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 29;
}

/* Copies `text`, cut to fit, with C0 and C1 control characters written as \xNN. */
static inline void nbf_escape(char *out, size_t room, const char *text) {
    size_t used = 0;
    for (const uint8_t *c = (const uint8_t *)text; *c && used + 5 <= room; c++) {
        const bool c1 = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        if (c1) c++;
        if (c1 || *c < 0x20 || *c == 0x7f)
            used += (size_t)snprintf(out + used, room - used, "\\x%02x", *c);
        else
            out[used++] = (char)*c;
    }
    out[used] = '\0';
}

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

NBF_INLINE nbf_status nbf_no_memory(size_t bytes, nbf_error *error) {
    return NBF_FAIL(error, NBF_NO_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
}

/* Size-tagged structs. `least` is the struct's size in the first release that had it. When a
 * struct grows, new fields go after that size (not in its tail padding), and its callers here
 * pass the old size. */
NBF_INLINE size_t nbf_size_tag(const void *tagged) { return *(const size_t *)tagged; }

static inline nbf_status nbf_check_tag(const void *tagged, size_t least, const char *name,
                                       nbf_error *error) {
    NBF_TRY(nbf_require(tagged, name, error));
    const size_t size = nbf_size_tag(tagged);
    if (size >= least && size <= least + 4096) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s has size %zu, not %zu: initialize it with NBF_INIT",
                    name, size, least);
}

/* Reads a caller's struct into ours, which has `size` bytes. Fields that the caller lacks are
 * zero; fields that we lack must be. */
static inline nbf_status nbf_read_tagged(void *ours, size_t size, const void *theirs, size_t least,
                                         const char *name, nbf_error *error) {
    NBF_TRY(nbf_check_tag(theirs, least, name, error));
    const size_t their_size = nbf_size_tag(theirs);
    for (size_t i = size; i < their_size; i++)
        if (((const uint8_t *)theirs)[i])
            return NBF_FAIL(error, NBF_UNSUPPORTED,
                            "%s sets a field at byte %zu, which needs a newer nibfold", name, i);
    if (their_size < size) memset(ours, 0, size);
    memcpy(ours, theirs, their_size < size ? their_size : size);
    memcpy(ours, &size, sizeof size);
    return NBF_OK;
}

/* Fills a caller's struct that has passed nbf_check_tag, and keeps its tag. */
static inline void nbf_write_tagged(void *theirs, const void *ours, size_t size) {
    const size_t their_size = nbf_size_tag(theirs);
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, their_size < size ? their_size : size);
    memcpy(theirs, &their_size, sizeof their_size);
}

/* The same three for a struct that has not grown since its first release. */
#define NBF_READ_TAGGED(ours, theirs, name, error) \
    nbf_read_tagged(ours, sizeof *(ours), theirs, sizeof *(ours), name, error)
#define NBF_CHECK_TAG(theirs, name, error) nbf_check_tag(theirs, sizeof *(theirs), name, error)
#define NBF_WRITE_TAGGED(theirs, ours) nbf_write_tagged(theirs, ours, sizeof *(ours))

/* "[2, 3]", by value so that it can stand among printf's arguments. */
typedef struct nbf_list_text {
    char text[184];
} nbf_list_text;

static inline nbf_list_text nbf_format_list(const int64_t *values, int count) {
    nbf_list_text list = {"["};
    size_t used = 1;
    for (int i = 0; i < count && i < 8; i++)
        used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%" PRId64,
                                 i ? ", " : "", values[i]);
    list.text[used] = ']';
    return list;
}

#define NBF_SHAPE_TEXT(shaped) nbf_format_list((shaped)->shape, (shaped)->rank).text

#endif
