/* The buffers that tensors own. */
#include "layout/tensor.h"

#include <stdlib.h>

/* `storage` is a list of these. Tensors that share a buffer have a link each. The link that it was
 * allocated with counts them, and lasts as long as any of them. */
typedef struct owned {
    struct owned *next, *first;
    void *buffer;
    size_t bytes, owners;
} owned;

nbf_status nbf_tensor_allocate(nbf_tensor *tensor, size_t bytes, void **buffer, nbf_error *error) {
    owned *link = malloc(sizeof *link);
    uint8_t *memory = nbf_allocate(bytes);
    if (!link || !memory) {
        free(link);
        nbf_free(memory);
        return nbf_no_memory(bytes, error);
    }
    memory[bytes - 1] = 0;
    *link = (owned){
        .next = tensor->storage, .first = link, .buffer = memory, .bytes = bytes, .owners = 1};
    tensor->storage = link;
    *buffer = memory;
    return NBF_OK;
}

nbf_status nbf_tensor_allocate_all(nbf_tensor *t, void *buffers[NBF_PARTS], nbf_error *error) {
    for (nbf_part part = 0; part < NBF_PARTS; part++) {
        const size_t bytes = nbf_part_bytes(t, part);
        buffers[part] = NULL;
        if (bytes) NBF_TRY(nbf_tensor_allocate(t, bytes, &buffers[part], error));
        *nbf_edit_data(t, part) = buffers[part];
    }
    return NBF_OK;
}

static void free_storage(owned *link) {
    for (owned *next; link; link = next) {
        next = link->next;
        owned *first = link->first;
        if (link != first) free(link);
        if (--first->owners) continue;
        nbf_free(first->buffer);
        free(first);
    }
}

void nbf_tensor_release(nbf_tensor *tensor) {
    if (NBF_CHECK_TAG(tensor, "tensor", NULL) != NBF_OK) return;
    free_storage(tensor->storage);
    *tensor = (nbf_tensor)NBF_INIT(nbf_tensor);
}

nbf_status nbf_tensor_finish(nbf_status status, nbf_tensor *made, nbf_tensor *out) {
    assert(status != NBF_OK || made->size == sizeof *made);
    if (status == NBF_OK)
        *out = *made;
    else
        free_storage(made->storage);
    return status;
}

/* A slice may point into the middle of a buffer. */
static bool uses(const nbf_tensor *t, const owned *link) {
    for (nbf_part part = 0; part < NBF_PARTS; part++)
        if ((uintptr_t)nbf_part_data(t, part) - (uintptr_t)link->buffer < link->bytes) return true;
    return false;
}

nbf_status nbf_tensor_replace(nbf_status status, nbf_tensor *made, const nbf_tensor *input,
                              nbf_tensor *out) {
    for (owned *link = status == NBF_OK && out == input ? out->storage : NULL, *next; link;
         link = next) {
        const bool used = uses(made, link);
        next = link->next;
        link->next = used ? made->storage : NULL;
        if (used)
            made->storage = link;
        else
            free_storage(link);
    }
    return nbf_tensor_finish(status, made, out);
}

nbf_status nbf_tensor_share(nbf_tensor *t, const nbf_tensor *owner, nbf_error *error) {
    for (const owned *theirs = owner->storage; theirs; theirs = theirs->next) {
        if (!uses(t, theirs)) continue;
        owned *link = malloc(sizeof *link);
        if (!link) return nbf_no_memory(sizeof *link, error);
        *link = *theirs;
        link->next = t->storage;
        link->first->owners++;
        t->storage = link;
    }
    return NBF_OK;
}

static nbf_status own_all(nbf_tensor *t, nbf_error *error) {
    const nbf_tensor borrowed = *t;
    void *copies[NBF_PARTS];
    NBF_TRY(nbf_tensor_allocate_all(t, copies, error));
    for (nbf_part part = 0; part < NBF_PARTS; part++)
        if (copies[part])
            memcpy(copies[part], nbf_part_data(&borrowed, part), nbf_part_bytes(t, part));
    return NBF_OK;
}

nbf_status nbf_tensor_copy(const nbf_tensor *tensor, nbf_tensor *out, nbf_error *error) {
    nbf_tensor copy;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_tensor_accept(tensor, &copy, error));
    return nbf_tensor_replace(own_all(&copy, error), &copy, tensor, out);
}
