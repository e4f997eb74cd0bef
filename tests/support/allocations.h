/* Counts and refuses allocations, through the linker's --wrap. For one file of a program. */
#ifndef NBF_TESTS_ALLOCATIONS_H
#define NBF_TESTS_ALLOCATIONS_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

static int allocations, fail_at_allocation = -1;

/* If set, later allocations fail too when they are at least as large as that one. */
static bool memory_stays_short;

static bool granted(size_t bytes) {
    static size_t refused;
    const int number = allocations++;
    if (number == fail_at_allocation) refused = bytes;
    const bool fails = fail_at_allocation >= 0 && number >= fail_at_allocation &&
                       (number == fail_at_allocation || (memory_stays_short && bytes >= refused));
    if (fails) errno = ENOMEM;
    return !fails;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
void *__real_malloc(size_t bytes), *__wrap_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t bytes), *__wrap_realloc(void *old, size_t bytes);
char *__real_strndup(const char *text, size_t most), *__wrap_strndup(const char *text, size_t most);
char *__wrap_strdup(const char *text);
int __real_posix_memalign(void **out, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **out, size_t alignment, size_t bytes);

void *__wrap_malloc(size_t bytes) { return granted(bytes) ? __real_malloc(bytes) : NULL; }
void *__wrap_calloc(size_t count, size_t size) {
    return granted(count * size) ? __real_calloc(count, size) : NULL;
}
void *__wrap_realloc(void *old, size_t bytes) {
    return granted(bytes) ? __real_realloc(old, bytes) : NULL;
}
char *__wrap_strndup(const char *text, size_t most) {
    return granted(most) ? __real_strndup(text, most) : NULL;
}
char *__wrap_strdup(const char *text) { return __wrap_strndup(text, strlen(text)); }
int __wrap_posix_memalign(void **out, size_t alignment, size_t bytes) {
    return granted(bytes) ? __real_posix_memalign(out, alignment, bytes) : ENOMEM;
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
