#include "io/system/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

const char nbf_other_separators[] = "";

nbf_status nbf_system_error(const char *path, nbf_error *error) {
    const int cause = errno;
    return nbf_path_error(cause == ENOMEM ? NBF_NO_MEMORY : NBF_IO, path, strerror(cause), error);
}

static nbf_path_facts facts_from(const struct stat *s) {
    const nbf_path_kind kind = S_ISREG(s->st_mode)   ? NBF_REGULAR_FILE
                               : S_ISDIR(s->st_mode) ? NBF_FOLDER
                                                     : NBF_DEVICE;
    return (nbf_path_facts){kind, (size_t)s->st_size, (uint64_t)s->st_dev, s->st_ino};
}

nbf_path_facts nbf_facts_of(const char *path) {
    struct stat s;
    return stat(path, &s) == 0 ? facts_from(&s) : (nbf_path_facts){.kind = NBF_NOTHING};
}

bool nbf_path_exists(const char *path) {
    struct stat s;
    return lstat(path, &s) == 0;
}

bool nbf_follow_link(const char *path, char next[NBF_LINK_BYTES]) {
    char text[NBF_LINK_BYTES / 3] = "";
    if (readlink(path, text, sizeof text - 1) < 0) return false;
    const int folder = text[0] == '/' ? 0 : (int)(nbf_base_name(path) - path);
    snprintf(next, NBF_LINK_BYTES, "%.*s%s", folder, path, text);
    return true;
}

nbf_status nbf_system_list(const char *folder, nbf_visitor *visit, void *context,
                           nbf_error *error) {
    DIR *listing = opendir(folder);
    if (!listing) return nbf_system_error(folder, error);
    nbf_status status = NBF_OK;
    for (const struct dirent *entry; status == NBF_OK && (entry = readdir(listing));)
        status = visit(entry->d_name, context, error);
    closedir(listing);
    return status;
}

bool nbf_system_can_list(const char *folder) { return access(folder, R_OK) == 0; }

bool nbf_system_open(const char *path, nbf_handle *file, nbf_path_facts *facts) {
    struct stat s;
    *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*file == NBF_NO_HANDLE || fstat((int)*file, &s) != 0) return false;
    *facts = facts_from(&s);
    return true;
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

bool nbf_system_create(const char *path, const char *like, nbf_handle *file) {
    struct stat old;
    const bool inherits = stat(like, &old) == 0;
    const int made = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, inherits ? 0600 : 0666);
    *file = made;
    if (made < 0) return errno == EEXIST;
    if (inherits) inherit_rights(made, &old);
    if (made > STDERR_FILENO) return true;
    /* The host has closed a standard stream, and what it prints must not land in the file. */
    const int moved = fcntl(made, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (moved < 0) return false;
    close(made);
    *file = moved;
    return true;
}

bool nbf_system_transfer(nbf_handle file, bool writing, void *data, size_t *bytes, size_t at) {
    const size_t most = (size_t)nbf_min((int64_t)*bytes, NBF_MOST_TRANSFER);
    const ssize_t moved = writing ? pwrite((int)file, data, most, (off_t)at)
                                  : pread((int)file, data, most, (off_t)at);
    if (moved == 0) errno = EIO;
    *bytes = (size_t)nbf_max(moved, 0);
    return moved > 0 || errno == EINTR;
}

bool nbf_system_sync(nbf_handle file) { return fsync((int)file) == 0; }

void nbf_system_close(nbf_handle file) {
    if (file != NBF_NO_HANDLE) close((int)file);
}

bool nbf_system_map(nbf_handle file, size_t bytes, const uint8_t **data) {
    const void *start = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, (int)file, 0);
    *data = start == MAP_FAILED ? NULL : start;
    return *data != NULL;
}

void nbf_system_unmap(const uint8_t *data, size_t bytes) { munmap((void *)data, bytes); }

void nbf_system_evict(const uint8_t *data, size_t bytes) {
    const size_t into_page = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(data - into_page), into_page + bytes, MADV_DONTNEED);
}

bool nbf_system_rename(const char *from, const char *to) { return rename(from, to) == 0; }

void nbf_system_remove(const char *path) { unlink(path); }

uint64_t nbf_process_number(void) { return (uint64_t)getpid(); }
