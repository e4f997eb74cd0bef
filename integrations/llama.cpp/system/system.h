/* What the back end needs from the system. */
#ifndef NBF_LLAMA_SYSTEM_H
#define NBF_LLAMA_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The library that has that address, which then stays loaded; or NULL. */
void *library_at(const void *address);

/* In a library and those that it links, or in the whole process if it is NULL. */
void *find_symbol(void *library, const char *name);

/* Those of the machine, whatever this process may use; or 0. */
int machine_cores(void);

/* What this process could take without forcing out anything but cached files. */
uint64_t available_memory(void);

/* Shows the start of each GGUF file that it has open: MODEL_START bytes, or all if that is less. */
enum { MODEL_START = 32 << 20 };
typedef void model_visitor(const char *start, size_t length, uint64_t file_bytes);
void visit_open_models(model_visitor *visit);

/* Pages that are a file's leave the process's resident memory, and come back if they are read. */
void drop_file_pages(const char *data, size_t bytes);

/* Locks memory if the process has locked any other. False if that fails. */
bool lock_if_others_are(const void *memory, size_t bytes);

#endif
