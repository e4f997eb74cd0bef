/* Paths, folders, and files mapped read-only. */
#ifndef NBF_IO_FILE_H
#define NBF_IO_FILE_H

#include <nibfold/tensor.h>

#include "base/tags.h"

/* Limits, far above any real model. docs/files.md lists them. */
enum {
    NBF_MAX_HEADER_BYTES = 100 << 20,
    NBF_MAX_TENSORS = 1 << 20,
    NBF_MAX_VALUES = 1 << 23,
    NBF_MAX_NESTING = 64
};

typedef struct nbf_file {
    struct nbf_file *next;
    const uint8_t *data;
    size_t bytes;
    uint64_t device, inode;
    char path[];
} nbf_file;

/* Maps a file and puts it at the head of a list. */
nbf_status nbf_file_map(const char *path, nbf_file **list, nbf_error *error);

void nbf_file_unmap_all(nbf_file *list);

/* Whether `path` leads to a file of the list. */
bool nbf_file_is_among(const char *path, const nbf_file *list);

/* Lets the system take back the pages that hold a range of a file. */
void nbf_file_evict(const nbf_file *file, const uint8_t *data, size_t bytes);

/* True also of a link that leads nowhere. */
bool nbf_path_exists(const char *path);

bool nbf_is_folder(const char *path);

/* Calls `visit` with the path of everything in a folder that is not hidden, until it fails. The
 * folder is given as its paths start: "" or something that ends in a slash. */
typedef nbf_status nbf_visitor(const char *path, void *context, nbf_error *error);
nbf_status nbf_visit_folder(const char *start, nbf_visitor *visit, void *context, nbf_error *error);

bool nbf_can_list(const char *start);

/* Describes errno. */
nbf_status nbf_system_error(const char *path, nbf_error *error);

/* Strings, for free(); NULL if memory runs out. */
NBF_PRINTF(1, 2) char *nbf_text(const char *format, ...);
char *nbf_path_beside(const char *path, const char *name);

NBF_INLINE const char *nbf_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

NBF_INLINE bool nbf_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

NBF_INLINE bool nbf_ends_with(const char *text, const char *end) {
    const size_t length = strlen(text), tail = strlen(end);
    return length >= tail && strcmp(text + length - tail, end) == 0;
}

#endif
