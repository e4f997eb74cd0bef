/* Version, statuses and errors. nibfold.h states the conventions. */
#ifndef NIBFOLD_BASE_H
#define NIBFOLD_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NBF_VERSION_MAJOR 2
#define NBF_VERSION_MINOR 0
#define NBF_VERSION_PATCH 0

/* A build that embeds nibfold in its own shared library may define this as nothing. */
#ifndef NBF_API
#if defined(__GNUC__) && !defined(_WIN32)
#define NBF_API __attribute__((visibility("default")))
#else
#define NBF_API
#endif
#endif

/* Initializes a size-tagged struct to its defaults: `nbf_error error = NBF_INIT(nbf_error);`.
 * In C, `{.size = sizeof(nbf_tensor), .rank = 2}` does the same and sets fields too. */
#ifdef __cplusplus
extern "C++" {
template <class T> inline T nbf_init() {
    T value = T();
    value.size = sizeof(T);
    return value;
}
}
#define NBF_INIT(type) nbf_init<type>()
#else
#define NBF_INIT(type) {.size = sizeof(type)}
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add values to any enum. */
typedef enum nbf_status {
    NBF_OK = 0,
    NBF_INVALID = 1,     /* the request or the data is wrong */
    NBF_UNSUPPORTED = 2, /* it is sound, but this release or this CPU lacks it */
    NBF_DECLINED = 3,    /* it is sound, but has no exact result in the form asked for */
    NBF_NO_MEMORY = 4,
    NBF_IO = 5 /* the operating system could not open, read or write a file */
} nbf_status;

/* Written only by a call that fails, and only if `size` is set. */
typedef struct nbf_error {
    size_t size;
    nbf_status status;
    char message[1012]; /* one line of printable text */
} nbf_error;

/* The version of the library that is running, such as "2.0.0". */
NBF_API const char *nbf_version(void);

NBF_API const char *nbf_status_name(nbf_status status);

/* Memory such as the library's own, for packed weights and workspaces: aligned to NBF_ALIGNMENT
 * and, if it is large and the system has them, in huge pages, which stream faster. It is not
 * zeroed, and is NULL if there is none. */
NBF_API void *nbf_allocate(size_t bytes);
NBF_API void nbf_free(void *memory); /* NULL is allowed */

/* How many cores are worth keeping busy from this thread: those of its affinity, without Apple's
 * efficiency cores, and no more than its cgroup's quota pays for. At least 1. */
NBF_API int nbf_usable_cores(void);

#ifdef __cplusplus
}
#endif
#endif
