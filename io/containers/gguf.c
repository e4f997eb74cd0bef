#include "io/containers/gguf.h"

#include <nibfold/convert.h>

#include "io/containers/gguf_cursor.h"

/* Leaves the tensor's offset in `bytes`, since the start of the data is not known yet. */
static nbf_status read_record(cursor *c, nbf_stored *t) {
    uint64_t rank = 0, number = 0;
    NBF_TRY(read_number(c, 4, &rank));
    if (rank > NBF_MAX_RANK)
        return NBF_FAIL(c->error, NBF_UNSUPPORTED, "rank %" PRIu64 " is more than the limit of %d",
                        rank, NBF_MAX_RANK);
    t->rank = (int)rank;
    for (int axis = t->rank - 1; axis >= 0; axis--) {
        NBF_TRY(read_number(c, 8, &number));
        t->shape[axis] = (int64_t)number;
    }
    NBF_TRY(nbf_stored_check_shape(t, c->error));
    NBF_TRY(read_number(c, 4, &number));
    if (number > INT32_MAX)
        return NBF_FAIL(c->error, NBF_INVALID, "%" PRIu64 " is not a tensor type", number);
    t->ggml_type = (int)number;
    NBF_TRY(read_number(c, 8, &number));
    t->bytes = number;
    return NBF_OK;
}

nbf_status nbf_gguf_measure(nbf_stored *t, nbf_error *error) {
    const char *name = nbf_gguf_type_name(t->ggml_type);
    if (name)
        snprintf(t->format, sizeof t->format, "%s", name);
    else
        snprintf(t->format, sizeof t->format, "GGUF type %d", t->ggml_type);
    t->in_gguf = true;
    if (!nbf_stored_count(t)) {
        t->bytes = 0;
        return NBF_OK;
    }
    if (nbf_gguf_size(t->ggml_type, t->rank, t->shape, &t->bytes, NULL) != NBF_INVALID)
        return NBF_OK;
    return nbf_gguf_size(t->ggml_type, t->rank, t->shape, &t->bytes, error);
}

/* A type whose size we do not know gets no bytes yet. */
static nbf_status place(nbf_stored *t, size_t base, nbf_error *error) {
    const size_t offset = t->bytes;
    t->bytes = 0;
    NBF_TRY(nbf_gguf_measure(t, error));
    if (base > t->file->bytes || offset > t->file->bytes - base ||
        t->bytes > t->file->bytes - base - offset)
        return NBF_FAIL(error, NBF_INVALID,
                        "its %zu bytes at offset %zu run past the end of the file at byte %zu: is "
                        "the download truncated?",
                        t->bytes, offset, t->file->bytes);
    t->data = t->file->data + base + offset;
    return NBF_OK;
}

/* Gives those types everything up to the next tensor. They lie sorted. */
static void fill_gaps(nbf_stored *first, nbf_stored *end, const nbf_file *file) {
    const uint8_t *next = file->data + file->bytes;
    for (nbf_stored *t = end; t-- > first;) {
        if (!nbf_stored_count(t)) continue;
        if (!t->bytes) t->bytes = (size_t)(next - t->data);
        next = t->data;
    }
}

static nbf_status read_start(cursor *c, uint64_t *tensors, nbf_gguf_keys *keys) {
    uint64_t version = 0;
    NBF_TRY(skip(c, 1, strlen("GGUF")));
    NBF_TRY(read_number(c, 4, &version));
    if (version && !(version & 0xffff))
        return NBF_FAIL(c->error, NBF_UNSUPPORTED, "a big-endian GGUF file");
    if (version != 2 && version != 3)
        return NBF_FAIL(c->error, NBF_UNSUPPORTED,
                        "GGUF version %" PRIu64 ": nibfold reads versions 2 and 3", version);
    NBF_TRY(read_count(c, "tensors", tensors));
    NBF_TRY(nbf_gguf_scan_keys(c->data, c->bytes, c->at, keys, c->error));
    return skip(c, keys->bytes, 1);
}

nbf_status nbf_gguf_read_keys(const nbf_file *file, nbf_gguf_keys *keys, nbf_error *error) {
    return read_start(&(cursor){file->data, file->bytes, 0, error}, &(uint64_t){0}, keys);
}

nbf_status nbf_gguf_read(const nbf_file *file, nbf_stored_list *list, nbf_gguf_keys *keys,
                         nbf_error *error) {
    cursor c = {file->data, file->bytes, 0, error};
    uint64_t tensors = 0;
    NBF_TRY(read_start(&c, &tensors, keys));
    if (!tensors) return NBF_OK;
    const size_t first = list->count;
    for (uint64_t i = 0; i < tensors; i++) {
        nbf_stored t = {.file = file};
        string name = {0};
        NBF_TRY(read_string(&c, &name));
        if (memchr(name.text, 0, name.length))
            return NBF_FAIL(error, NBF_INVALID, "tensor %.*s: its name holds a zero byte",
                            SHOWN(name));
        NBF_TRY_IN(read_record(&c, &t), error, "tensor %.*s", SHOWN(name));
        NBF_TRY(nbf_stored_add(list, &t, name.text, name.length, error));
    }
    const size_t base = (size_t)nbf_round_up((int64_t)c.at, keys->alignment);
    for (size_t i = first; i < list->count; i++)
        NBF_TRY_IN(place(&list->items[i], base, error), error, "tensor %s", list->items[i].name);
    NBF_TRY(nbf_stored_arrange(list, first, error));
    fill_gaps(list->items + first, list->items + list->count, file);
    return NBF_OK;
}
