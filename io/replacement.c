#include "io/replacement.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The end of a chain of links need not exist yet. */
static nbf_status follow_links(nbf_replacement *r, nbf_error *error) {
    enum { MOST_LINKS = 40 };
    r->target = strdup(r->path);
    for (int links = 0; r->target && links < MOST_LINKS; links++) {
        char next[4096] = "";
        if (readlink(r->target, next, sizeof next - 1) < 0) return NBF_OK;
        char *link = r->target;
        r->target = next[0] == '/' ? strdup(next) : nbf_path_beside(link, next);
        free(link);
    }
    errno = r->target ? ELOOP : ENOMEM;
    return nbf_system_error(r->path, error);
}

static nbf_status create_temporary(nbf_replacement *r, mode_t mode, nbf_error *error) {
    static atomic_uint attempts;
    while (!r->temporary) {
        char *name =
            nbf_text("%s.part-%ld-%u", r->target, (long)getpid(), atomic_fetch_add(&attempts, 1));
        if (!name) return nbf_no_memory(strlen(r->target), error);
        r->descriptor = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        const bool failed = r->descriptor < 0 && errno != EEXIST;
        const nbf_status status = failed ? nbf_system_error(r->path, error) : NBF_OK;
        if (r->descriptor < 0)
            free(name);
        else
            r->temporary = name;
        NBF_TRY(status);
    }
    return NBF_OK;
}

/* If the host has closed a standard stream, what it prints must not land in the file. */
static nbf_status avoid_standard_streams(nbf_replacement *r, nbf_error *error) {
    if (r->descriptor > STDERR_FILENO) return NBF_OK;
    const int moved = fcntl(r->descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (moved < 0) return nbf_system_error(r->path, error);
    close(r->descriptor);
    r->descriptor = moved;
    return NBF_OK;
}

/* Only some may give a file away, and some file systems have no modes: neither is a failure. A file
 * that cannot have the old group gives its new one no more than it gives to all. */
static void inherit_rights(int descriptor, const struct stat *old) {
    mode_t mode = old->st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
    if (fchown(descriptor, old->st_uid, old->st_gid) != 0 &&
        fchown(descriptor, (uid_t)-1, old->st_gid) != 0)
        mode = (mode & (mode_t)~S_IRWXG) | (mode_t)((mode & S_IRWXO) << 3);
    fchmod(descriptor, mode);
}

nbf_status nbf_replacement_open(nbf_replacement *r, const char *path, nbf_error *error) {
    *r = (nbf_replacement){.path = strdup(path), .descriptor = -1};
    if (!r->path) return nbf_no_memory(strlen(path), error);
    struct stat old;
    const bool replaces = stat(path, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode))
        return NBF_FAIL(error, NBF_IO, "%s: not a regular file", path);
    NBF_TRY(follow_links(r, error));
    NBF_TRY(create_temporary(r, replaces ? 0600 : 0666, error));
    if (replaces) inherit_rights(r->descriptor, &old);
    return avoid_standard_streams(r, error);
}

static nbf_status transfer(nbf_replacement *r, bool writing, void *data, size_t bytes, size_t at,
                           nbf_error *error) {
    for (size_t done = 0; done < bytes;) {
        const size_t piece = (size_t)nbf_min((int64_t)(bytes - done), 1 << 30);
        const off_t place = (off_t)(at + done);
        const ssize_t moved = writing ? pwrite(r->descriptor, (char *)data + done, piece, place)
                                      : pread(r->descriptor, (char *)data + done, piece, place);
        if (moved == 0) errno = EIO;
        if (moved <= 0 && errno != EINTR) return nbf_system_error(r->path, error);
        if (moved > 0) done += (size_t)moved;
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
    if (fsync(r->descriptor) != 0 || rename(r->temporary, r->target) != 0)
        return nbf_system_error(r->path, error);
    free(r->temporary);
    r->temporary = NULL;
    return NBF_OK;
}

void nbf_replacement_close(nbf_replacement *r) {
    if (r->descriptor >= 0) close(r->descriptor);
    if (r->temporary) unlink(r->temporary);
    free(r->temporary);
    free(r->target);
    free(r->path);
}
