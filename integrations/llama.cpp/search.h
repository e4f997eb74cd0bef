/* memmem, which Windows lacks. */
#ifndef NBF_LLAMA_SEARCH_H
#define NBF_LLAMA_SEARCH_H

#include <stdbool.h>
#include <string.h>

static inline bool has_bytes(const char *all, size_t count, const char *wanted, size_t length) {
    if (count < length) return false;
    const char *end = all + count - length + 1;
    for (const char *at = all; (at = memchr(at, *wanted, (size_t)(end - at))); at++)
        if (memcmp(at, wanted, length) == 0) return true;
    return false;
}

#endif
