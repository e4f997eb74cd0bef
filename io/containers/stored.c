#include "io/containers/stored.h"

#include <stdlib.h>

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
    char *copy = calloc(length + 1, 1);
    if (!copy) return nbf_no_memory(length + 1, error);
    list->items[list->count] = *tensor;
    list->items[list->count++].name = memcpy(copy, name, length);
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
