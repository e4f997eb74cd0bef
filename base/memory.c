#include "base/memory.h"

#include <nibfold/weights.h>

#include "base/compiler.h"

#include <stdlib.h>

#ifndef _WIN32 /* whose large pages take a privilege that programs seldom have */
#include <sys/mman.h>
#endif

enum { PAGE = 4 << 10, HUGE_PAGE = 2 << 20 };

/* A buffer lies within a block from malloc, after that block's address. posix_memalign would hand
 * the spare ends to small allocations, and then the freed buffer is too short to be used again: in
 * glibc the heap grows by one for each tensor.
 *
 * Only the pages that lie wholly inside the buffer are huge, so they cost no memory. */
void *nbf_allocate(size_t bytes) {
    const size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : NBF_ALIGNMENT;
    uint8_t *block = bytes <= PTRDIFF_MAX - alignment ? malloc(bytes + alignment) : NULL;
    if (!block) return NULL;
    const size_t before = alignment - (uintptr_t)block % alignment;
    uint8_t *memory = block + before;
    ((void **)memory)[-1] = block;
    NBF_FORBID(block, before - sizeof block);
    NBF_FORBID(memory + bytes, alignment - before);
#ifdef MADV_HUGEPAGE
    if (bytes >= HUGE_PAGE) madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return memory;
}

void nbf_free(void *memory) {
    if (memory) free(((void **)memory)[-1]);
}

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
