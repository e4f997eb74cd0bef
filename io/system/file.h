/* Paths, folders, and files mapped read-only. */
#ifndef NBF_IO_FILE_H
#define NBF_IO_FILE_H

#include <nibfold/tensor.h>

#include "base/tags.h"
#include "io/system/system.h"

/* Limits, far above any real model. docs/files.md lists them. */
enum {
    NBF_MAX_HEADER_BYTES = 100 << 20,
    NBF_MAX_TENSORS = 1 << 20,
    NBF_MAX_VALUES = 1 << 23,
    NBF_MAX_NESTING = 64,
    NBF_MAX_SCHEMES = 256
};

typedef struct nbf_file {
    struct nbf_file *next;
    const uint8_t *data;
    size_t bytes;
    uint64_t volume, number; /* as in nbf_path_facts */
    char path[];
} nbf_file;

/* Maps a file and puts it at the head of a list. */
nbf_status nbf_file_map(const char *path, nbf_file **list, nbf_error *error);

void nbf_file_unmap_all(nbf_file *list);

/* Whether `path` leads to a file of the list. */
bool nbf_file_is_among(const char *path, const nbf_file *list);

/* Calls `visit` with the path of everything in a folder that is not hidden, until it fails. The
 * folder is given as its paths start: "" or something that ends in a separator. */
nbf_status nbf_visit_folder(const char *start, nbf_visitor *visit, void *context, nbf_error *error);

bool nbf_can_list(const char *start);

/* Strings, for free(); NULL if memory runs out. */
NBF_PRINTF(1, 2) char *nbf_text(const char *format, ...);
char *nbf_path_beside(const char *path, const char *name);

NBF_INLINE bool nbf_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

NBF_INLINE bool nbf_ends_with(const char *text, const char *end) {
    const size_t length = strlen(text), tail = strlen(end);
    return length >= tail && strcmp(text + length - tail, end) == 0;
}

#endif
