#include "base/memory.h"

#include <nibfold/weights.h>

#include <stdlib.h>

#ifdef _WIN32
#include <malloc.h>

/* Large pages take a privilege that programs seldom have. */
void *nbf_allocate(size_t bytes) { return _aligned_malloc(bytes ? bytes : 1, NBF_ALIGNMENT); }

void nbf_free(void *memory) { _aligned_free(memory); }
#else
#include <sys/mman.h>

enum { PAGE = 4 << 10, HUGE_PAGE = 2 << 20 };

/* Only the pages that lie wholly inside the buffer are huge, so they cost no memory. */
void *nbf_allocate(size_t bytes) {
    const bool huge = bytes >= HUGE_PAGE;
    void *memory = NULL;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : NBF_ALIGNMENT, bytes ? bytes : 1) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return memory;
}

void nbf_free(void *memory) { free(memory); }
#endif

void nbf_expect_writes(void *memory, size_t bytes) {
#ifdef MADV_POPULATE_WRITE
    const size_t huge = bytes / HUGE_PAGE * HUGE_PAGE;
    const size_t first = huge + (0 - ((uintptr_t)memory + huge)) % PAGE;
    if (first + 16 * PAGE <= bytes)
        madvise((uint8_t *)memory + first, (bytes - first) / PAGE * PAGE, MADV_POPULATE_WRITE);
#else
    (void)memory;
    (void)bytes;
#endif
}
