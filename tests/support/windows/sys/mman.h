/* Anonymous memory with guard pages, and no more. */
#ifndef NBF_TESTS_MMAN_H
#define NBF_TESTS_MMAN_H

#include <stddef.h>

enum { PROT_NONE = 0, PROT_READ = 1, PROT_WRITE = 2, MAP_PRIVATE = 1, MAP_ANONYMOUS = 2 };
#define MAP_FAILED NULL
#define sysconf(page_size) 4096

void *mmap(void *at, size_t bytes, int access, int flags, int file, long long offset);
int mprotect(void *memory, size_t bytes, int access);
int munmap(void *memory, size_t bytes);

#endif
