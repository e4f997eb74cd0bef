#include "io/system/replacement.h"

#include <stdatomic.h>
#include <stdlib.h>

/* The end of a chain of links need not exist yet. */
static nbf_status follow_links(nbf_replacement *r, nbf_error *error) {
    enum { MOST_LINKS = 40 };
    r->target = strdup(r->path);
    for (int links = 0; r->target && links < MOST_LINKS; links++) {
        char next[NBF_LINK_BYTES];
        if (!nbf_follow_link(r->target, next)) return NBF_OK;
        free(r->target);
        r->target = strdup(next);
    }
    if (!r->target) return nbf_no_memory(strlen(r->path), error);
    return NBF_FAIL(error, NBF_IO, "%s: Too many levels of symbolic links", r->path);
}

static nbf_status create_temporary(nbf_replacement *r, nbf_error *error) {
    static atomic_uint attempts;
    while (!r->temporary) {
        char *name = nbf_text("%s.part-%" PRIu64 "-%u", r->target, nbf_process_number(),
                              atomic_fetch_add(&attempts, 1));
        if (!name) return nbf_no_memory(strlen(r->target), error);
        const nbf_status status = nbf_system_create(name, r->target, &r->file)
                                      ? NBF_OK
                                      : nbf_system_error(r->path, error);
        if (r->file == NBF_NO_HANDLE)
            free(name);
        else
            r->temporary = name;
        NBF_TRY(status);
    }
    return NBF_OK;
}

nbf_status nbf_replacement_open(nbf_replacement *r, const char *path, nbf_error *error) {
    *r = (nbf_replacement){.path = strdup(path), .file = NBF_NO_HANDLE};
    if (!r->path) return nbf_no_memory(strlen(path), error);
    const nbf_path_kind old = nbf_facts_of(path).kind;
    if (old != NBF_NOTHING && old != NBF_REGULAR_FILE)
        return NBF_FAIL(error, NBF_IO, "%s: not a regular file", path);
    NBF_TRY(follow_links(r, error));
    return create_temporary(r, error);
}

static nbf_status transfer(nbf_replacement *r, bool writing, void *data, size_t bytes, size_t at,
                           nbf_error *error) {
    for (size_t done = 0, moved = 0; done < bytes; done += moved) {
        moved = bytes - done;
        if (!nbf_system_transfer(r->file, writing, (char *)data + done, &moved, at + done))
            return nbf_system_error(r->path, error);
    }
    return NBF_OK;
}

nbf_status nbf_replacement_write(nbf_replacement *r, const void *data, size_t bytes, size_t at,
                                 nbf_error *error) {
    return transfer(r, true, (void *)data, bytes, at, error);
}

nbf_status nbf_replacement_shift(nbf_replacement *r, size_t bytes, size_t distance,
                                 nbf_error *error) {
    enum { PIECE = 1 << 20 };
    void *buffer = malloc(PIECE);
    nbf_status status = buffer ? NBF_OK : nbf_no_memory(PIECE, error);
    for (size_t end = bytes; status == NBF_OK && end > 0;) {
        const size_t piece = end < PIECE ? end : PIECE;
        end -= piece;
        status = transfer(r, false, buffer, piece, end, error);
        if (status == NBF_OK) status = transfer(r, true, buffer, piece, end + distance, error);
    }
    free(buffer);
    return status;
}

nbf_status nbf_replacement_commit(nbf_replacement *r, nbf_error *error) {
    if (!nbf_system_sync(r->file)) return nbf_system_error(r->path, error);
    nbf_system_close(r->file); /* while it is open, Windows would keep readers out */
    r->file = NBF_NO_HANDLE;
    if (!nbf_system_rename(r->temporary, r->target)) return nbf_system_error(r->path, error);
    free(r->temporary);
    r->temporary = NULL;
    return NBF_OK;
}

void nbf_replacement_close(nbf_replacement *r) {
    nbf_system_close(r->file);
    if (r->temporary) nbf_system_remove(r->temporary);
    free(r->temporary);
    free(r->target);
    free(r->path);
}
