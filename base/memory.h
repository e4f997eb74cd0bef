/* Allocation of large buffers. Inline for the reason given in errors.h. */
#ifndef NBF_MEMORY_H
#define NBF_MEMORY_H

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Memory for free(), aligned to a cache line, or NULL. Large buffers ask for huge pages, which
 * make them cheaper to fill and to stream. Only the pages that lie wholly inside the buffer are
 * huge, so that costs no memory. */
static inline void *nbf_allocate(size_t bytes) {
    const size_t huge_page = (size_t)2 << 20;
    void *memory = NULL;
    if (posix_memalign(&memory, bytes >= huge_page ? huge_page : 64, bytes ? bytes : 1) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (bytes >= huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
    return memory;
}

#endif
