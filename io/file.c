#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static nbf_status map_descriptor(int descriptor, nbf_file *file, nbf_error *error) {
    struct stat facts;
    if (descriptor < 0 || fstat(descriptor, &facts) != 0)
        return NBF_FAIL(error, NBF_IO, "%s", strerror(errno));
    if (!S_ISREG(facts.st_mode)) return NBF_FAIL(error, NBF_IO, "not a regular file");
    if (facts.st_size == 0) return NBF_FAIL(error, NBF_INVALID, "the file is empty");
    const void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) return NBF_FAIL(error, NBF_IO, "cannot map it: %s", strerror(errno));
    file->data = data;
    file->bytes = (size_t)facts.st_size;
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

nbf_status nbf_stored_check_shape(const nbf_stored *tensor, nbf_error *error) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0 ||
            !nbf_multiply_sizes(count, nbf_max(1, tensor->shape[axis]), &count))
            return NBF_FAIL(error, NBF_INVALID, "shape %s overflows", NBF_SHAPE_TEXT(tensor));
    return NBF_OK;
}

nbf_status nbf_stored_add(nbf_stored_list *list, const nbf_stored *tensor, const char *name,
                          size_t length, nbf_error *error) {
    if (list->count == NBF_MAX_TENSORS)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "more than the limit of %d tensors",
                        NBF_MAX_TENSORS);
    if (list->count == list->room) {
        const size_t room = 2 * list->room + 64;
        nbf_stored *items = realloc(list->items, room * sizeof *items);
        if (!items) return nbf_no_memory(room * sizeof *items, error);
        list->items = items;
        list->room = room;
    }
    char *copy = strndup(name, length);
    if (!copy) return nbf_no_memory(length + 1, error);
    list->items[list->count] = *tensor;
    list->items[list->count++].name = copy;
    return NBF_OK;
}

static int by_place(const void *first, const void *second) {
    const nbf_stored *a = first, *b = second;
    if (a->data != b->data) return a->data < b->data ? -1 : 1;
    return a->bytes != b->bytes ? (a->bytes < b->bytes ? -1 : 1) : strcmp(a->name, b->name);
}

nbf_status nbf_stored_arrange(nbf_stored_list *list, size_t first, nbf_error *error) {
    if (list->count > first)
        qsort(list->items + first, list->count - first, sizeof *list->items, by_place);
    const nbf_stored *a = NULL;
    for (size_t i = first; i < list->count; i++) {
        const nbf_stored *b = &list->items[i];
        if (!b->bytes) continue;
        if (a && a->data + a->bytes > b->data)
            return NBF_FAIL(
                error, NBF_INVALID,
                "tensor %s starts at byte %td and overlaps tensor %s, which ends at %td", b->name,
                b->data - b->file->data, a->name, a->data + a->bytes - a->file->data);
        a = b;
    }
    return NBF_OK;
}

void nbf_stored_free(nbf_stored_list *list) {
    for (size_t i = 0; i < list->count; i++) free(list->items[i].name);
    free(list->items);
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
    const char *slash = strrchr(path, '/');
    return nbf_text("%.*s%s", slash ? (int)(slash - path + 1) : 0, path, name);
}
