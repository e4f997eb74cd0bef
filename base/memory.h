/* What the library itself adds to nbf_allocate. */
#ifndef NBF_MEMORY_H
#define NBF_MEMORY_H

#include <nibfold/base.h>

/* For memory from nbf_allocate that is about to be filled: maps its small pages in one call, and
 * not a fault at a time. It is only a hint. */
void nbf_expect_writes(void *memory, size_t bytes);

#endif
