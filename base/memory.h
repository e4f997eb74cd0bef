/* Allocation of large buffers. Inline for the reason given in errors.h. */
#ifndef NBF_MEMORY_H
#define NBF_MEMORY_H

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { NBF_PAGE = 4 << 10, NBF_HUGE_PAGE = 2 << 20 };

/* Memory for free(), aligned to a cache line, or NULL. Large buffers ask for huge pages, which
 * make them cheaper to fill and to stream. Only the pages that lie wholly inside the buffer are
 * huge, so that costs no memory. */
static inline void *nbf_allocate(size_t bytes) {
    const size_t huge_page = NBF_HUGE_PAGE;
    void *memory = NULL;
    if (posix_memalign(&memory, bytes >= huge_page ? huge_page : 64, bytes ? bytes : 1) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (bytes >= huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
    return memory;
}

/* For such memory that is about to be filled: maps its small pages in one call, and not a fault at
 * a time. It is only a hint. */
static inline void nbf_expect_writes(void *memory, size_t bytes) {
#ifdef MADV_POPULATE_WRITE
    const size_t huge = bytes / NBF_HUGE_PAGE * NBF_HUGE_PAGE;
    const size_t first = huge + (0 - ((uintptr_t)memory + huge)) % NBF_PAGE;
    if (first + 16 * NBF_PAGE <= bytes)
        madvise((uint8_t *)memory + first, (bytes - first) / NBF_PAGE * NBF_PAGE,
                MADV_POPULATE_WRITE);
#else
    (void)memory;
    (void)bytes;
#endif
}

#endif
