#include "io/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static nbf_status map_descriptor(int descriptor, nbf_file *file, nbf_error *error) {
    struct stat facts;
    if (descriptor < 0 && errno == ENOENT)
        return NBF_FAIL(error, NBF_IO, "%s%s", strerror(ENOENT),
                        nbf_path_exists(file->path) ? ": the link leads nowhere" : "");
    if (descriptor < 0 || fstat(descriptor, &facts) != 0)
        return NBF_FAIL(error, NBF_IO, "%s", strerror(errno));
    if (!S_ISREG(facts.st_mode)) return NBF_FAIL(error, NBF_IO, "not a regular file");
    if (facts.st_size == 0) return NBF_FAIL(error, NBF_INVALID, "the file is empty");
    const void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) return NBF_FAIL(error, NBF_IO, "cannot map it: %s", strerror(errno));
    file->data = data;
    file->bytes = (size_t)facts.st_size;
    file->device = (uint64_t)facts.st_dev;
    file->inode = facts.st_ino;
    return NBF_OK;
}

static bool starts_with(const nbf_file *file, const char *text) {
    return file->bytes >= strlen(text) && memcmp(file->data, text, strlen(text)) == 0;
}

/* What people get in place of the weights that they meant to download. */
static nbf_status refuse_stand_ins(const nbf_file *file, nbf_error *error) {
    if (starts_with(file, "version https://git-lfs"))
        return NBF_FAIL(error, NBF_INVALID, "a Git LFS pointer, not the file: run git lfs pull");
    if (starts_with(file, "<!DOCTYPE") || starts_with(file, "<!doctype") ||
        starts_with(file, "<html"))
        return NBF_FAIL(error, NBF_INVALID, "a web page, not the file: download it again");
    return NBF_OK;
}

nbf_status nbf_file_map(const char *path, nbf_file **list, nbf_error *error) {
    const size_t length = strlen(path) + 1;
    nbf_file *file = calloc(1, sizeof *file + length);
    if (!file) return nbf_no_memory(sizeof *file + length, error);
    memcpy(file->path, path, length);
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    nbf_status status = map_descriptor(descriptor, file, error);
    if (descriptor >= 0) close(descriptor);
    if (status == NBF_OK) status = refuse_stand_ins(file, error);
    if (status != NBF_OK) {
        nbf_add_context(error, status, "%s", path);
        nbf_file_unmap_all(file);
        return status;
    }
    file->next = *list;
    *list = file;
    return NBF_OK;
}

void nbf_file_unmap_all(nbf_file *list) {
    for (nbf_file *next; list; list = next) {
        next = list->next;
        if (list->data) munmap((void *)list->data, list->bytes);
        free(list);
    }
}

bool nbf_file_is_among(const char *path, const nbf_file *list) {
    struct stat facts;
    if (stat(path, &facts) != 0) return false;
    while (list && (list->device != (uint64_t)facts.st_dev || list->inode != facts.st_ino))
        list = list->next;
    return list != NULL;
}

void nbf_file_evict(const nbf_file *file, const uint8_t *data, size_t bytes) {
    const size_t into_page = (size_t)(data - file->data) % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(data - into_page), into_page + bytes, MADV_DONTNEED);
}

bool nbf_path_exists(const char *path) {
    struct stat facts;
    return lstat(path, &facts) == 0;
}

bool nbf_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool nbf_can_list(const char *start) { return access(*start ? start : ".", R_OK) == 0; }

nbf_status nbf_visit_folder(const char *start, nbf_visitor *visit, void *context,
                            nbf_error *error) {
    const char *folder = *start ? start : ".";
    DIR *listing = opendir(folder);
    if (!listing) return nbf_system_error(folder, error);
    nbf_status status = NBF_OK;
    for (const struct dirent *entry; status == NBF_OK && (entry = readdir(listing));) {
        if (entry->d_name[0] == '.') continue;
        char *path = nbf_text("%s%s", start, entry->d_name);
        status = path ? visit(path, context, error) : nbf_no_memory(strlen(start), error);
        free(path);
    }
    closedir(listing);
    return status;
}

nbf_status nbf_system_error(const char *path, nbf_error *error) {
    const int cause = errno;
    return NBF_FAIL(error, cause == ENOMEM ? NBF_NO_MEMORY : NBF_IO, "%s: %s", path,
                    strerror(cause));
}

char *nbf_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = malloc(bytes);
    if (!text) return NULL;
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

char *nbf_path_beside(const char *path, const char *name) {
    return nbf_text("%.*s%s", (int)(nbf_base_name(path) - path), path, name);
}
