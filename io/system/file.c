#include "io/system/file.h"

#include <stdlib.h>

static nbf_status open_and_map(nbf_file *file, nbf_handle *handle, nbf_error *error) {
    nbf_path_facts facts;
    if (!nbf_system_open(file->path, handle, &facts)) {
        const nbf_status status = nbf_system_error(NULL, error);
        if (nbf_facts_of(file->path).kind != NBF_NOTHING || !nbf_path_exists(file->path))
            return status;
        return NBF_FAIL(error, status, "%s: the link leads nowhere",
                        nbf_error_wanted(error) ? error->message : "");
    }
    if (facts.kind != NBF_REGULAR_FILE) return NBF_FAIL(error, NBF_IO, "not a regular file");
    if (facts.bytes == 0) return NBF_FAIL(error, NBF_INVALID, "the file is empty");
    if (!nbf_system_map(*handle, facts.bytes, &file->data))
        return nbf_system_error("cannot map it", error);
    file->bytes = facts.bytes;
    file->volume = facts.volume;
    file->number = facts.number;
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
    nbf_handle handle = NBF_NO_HANDLE;
    nbf_status status = open_and_map(file, &handle, error);
    nbf_system_close(handle);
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
        if (list->data) nbf_system_unmap(list->data, list->bytes);
        free(list);
    }
}

bool nbf_file_is_among(const char *path, const nbf_file *list) {
    const nbf_path_facts facts = nbf_facts_of(path);
    if (facts.kind != NBF_REGULAR_FILE) return false;
    while (list && (list->volume != facts.volume || list->number != facts.number))
        list = list->next;
    return list != NULL;
}

bool nbf_can_list(const char *start) { return nbf_system_can_list(*start ? start : "."); }

typedef struct folder_visit {
    const char *start;
    nbf_visitor *visit;
    void *context;
} folder_visit;

static nbf_status visit_by_path(const char *name, void *context, nbf_error *error) {
    const folder_visit *v = context;
    if (name[0] == '.') return NBF_OK;
    char *path = nbf_text("%s%s", v->start, name);
    if (!path) return nbf_no_memory(strlen(v->start), error);
    const nbf_status status = v->visit(path, v->context, error);
    free(path);
    return status;
}

nbf_status nbf_visit_folder(const char *start, nbf_visitor *visit, void *context,
                            nbf_error *error) {
    folder_visit v = {start, visit, context};
    return nbf_system_list(*start ? start : ".", visit_by_path, &v, error);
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
