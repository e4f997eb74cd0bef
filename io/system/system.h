/* The system's files, as posix.c and windows.c each give them. Paths are UTF-8. A call that returns
 * false has left its cause for nbf_system_error. */
#ifndef NBF_IO_SYSTEM_H
#define NBF_IO_SYSTEM_H

#include "base/errors.h"

/* "path: cause", or the cause alone if `path` is NULL. */
static inline nbf_status nbf_path_error(nbf_status status, const char *path, const char *cause,
                                        nbf_error *error) {
    return NBF_FAIL(error, status, "%s%s%s", path ? path : "", path ? ": " : "", cause);
}

/* The same for the last failure on this thread. */
nbf_status nbf_system_error(const char *path, nbf_error *error);

/* What ends a folder or a drive in a path, beside the slash. */
extern const char nbf_other_separators[];

static inline const char *nbf_base_name(const char *path) {
    const char *name = path + strlen(path);
    while (name > path && name[-1] != '/' && !strchr(nbf_other_separators, name[-1])) name--;
    return name;
}

typedef enum nbf_path_kind { NBF_NOTHING, NBF_REGULAR_FILE, NBF_FOLDER, NBF_DEVICE } nbf_path_kind;

typedef struct nbf_path_facts {
    nbf_path_kind kind;
    size_t bytes;
    uint64_t volume, number; /* together, they tell one file from all others */
} nbf_path_facts;

/* Of what a path leads to, through any links. */
nbf_path_facts nbf_facts_of(const char *path);

/* True also of a link that leads nowhere. */
bool nbf_path_exists(const char *path);

/* Writes the path to which a link leads. False, with no cause, if `path` is no link. */
enum { NBF_LINK_BYTES = 3 << 12 };
bool nbf_follow_link(const char *path, char next[NBF_LINK_BYTES]);

/* Calls `visit` with the name of everything in a folder, until it fails. */
typedef nbf_status nbf_visitor(const char *name, void *context, nbf_error *error);
nbf_status nbf_system_list(const char *folder, nbf_visitor *visit, void *context, nbf_error *error);

bool nbf_system_can_list(const char *folder);

/* An open file. */
typedef intptr_t nbf_handle;
enum { NBF_NO_HANDLE = -1 };

/* For reading. Folders and devices open too, without waiting. */
bool nbf_system_open(const char *path, nbf_handle *file, nbf_path_facts *facts);

/* For reading and writing, with the rights of the file `like` if there is one. If the name is
 * taken, it succeeds with NBF_NO_HANDLE. If it fails with a handle, the file was made. */
bool nbf_system_create(const char *path, const char *like, nbf_handle *file);

/* Reads or writes at most `*bytes`, and leaves there how many it did. */
enum { NBF_MOST_TRANSFER = 1 << 30 };
bool nbf_system_transfer(nbf_handle file, bool writing, void *data, size_t *bytes, size_t at);

/* Waits for the disk. */
bool nbf_system_sync(nbf_handle file);

void nbf_system_close(nbf_handle file);

/* A mapping outlasts its handle. */
bool nbf_system_map(nbf_handle file, size_t bytes, const uint8_t **data);
void nbf_system_unmap(const uint8_t *data, size_t bytes);

/* Lets the system take back the pages that hold a range of a mapping. */
void nbf_system_evict(const uint8_t *data, size_t bytes);

/* Any old file at `to` is replaced all at once. */
bool nbf_system_rename(const char *from, const char *to);

void nbf_system_remove(const char *path);

uint64_t nbf_process_number(void);

#endif
