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

/* The bytes of large aligned buffers, such as a tensor's: all that were made, those that are held
 * now, and the most that were held at once. */
static struct {
    size_t made, held, peak;
} large;

static struct {
    void *memory;
    size_t bytes;
} large_buffers[256];

/* Records that `old` is now `memory`. Either may be NULL. */
static void track_large(const void *old, void *memory, size_t bytes) {
    for (size_t i = 0; i < sizeof large_buffers / sizeof *large_buffers; i++) {
        if (large_buffers[i].memory != old) continue;
        large.made += bytes;
        large.held += bytes - large_buffers[i].bytes;
        if (large.held > large.peak) large.peak = large.held;
        large_buffers[i].memory = memory;
        large_buffers[i].bytes = bytes;
        return;
    }
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
void *__real_malloc(size_t bytes), *__wrap_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t bytes), *__wrap_realloc(void *old, size_t bytes);
char *__real_strdup(const char *text), *__wrap_strdup(const char *text);
void *__real_nbf_allocate(size_t bytes), *__wrap_nbf_allocate(size_t bytes);
void __real_nbf_free(void *memory), __wrap_nbf_free(void *memory);

void *__wrap_malloc(size_t bytes) { return granted(bytes) ? __real_malloc(bytes) : NULL; }
void *__wrap_calloc(size_t count, size_t size) {
    return granted(count * size) ? __real_calloc(count, size) : NULL;
}
void *__wrap_realloc(void *old, size_t bytes) {
    return granted(bytes) ? __real_realloc(old, bytes) : NULL;
}
char *__wrap_strdup(const char *text) { return granted(strlen(text)) ? __real_strdup(text) : NULL; }
void *__wrap_nbf_allocate(size_t bytes) {
    void *memory = __real_nbf_allocate(bytes);
    if (memory && bytes >= 1 << 14) track_large(NULL, memory, bytes);
    return memory;
}
void __wrap_nbf_free(void *memory) {
    if (memory && large.held) track_large(memory, NULL, 0);
    __real_nbf_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
