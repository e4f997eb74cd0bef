#include "io/gguf.h"

#include <nibfold/convert.h>

typedef struct cursor {
    const nbf_file *file;
    size_t at;
    nbf_error *error;
} cursor;

/* Moves past `count` items of `size` bytes. */
static nbf_status skip(cursor *c, uint64_t count, uint64_t size) {
    if (count > (c->file->bytes - c->at) / size)
        return NBF_FAIL(
            c->error, NBF_INVALID,
            "the header runs past the end of the file at byte %zu: is the download truncated?",
            c->file->bytes);
    c->at += count * size;
    if (c->at > NBF_MAX_HEADER_BYTES)
        return NBF_FAIL(c->error, NBF_UNSUPPORTED, "the header has more than the limit of %d bytes",
                        NBF_MAX_HEADER_BYTES);
    return NBF_OK;
}

static nbf_status read_number(cursor *c, size_t bytes, uint64_t *value) {
    NBF_TRY(skip(c, 1, bytes));
    *value = 0;
    memcpy(value, c->file->data + c->at - bytes, bytes);
    return NBF_OK;
}

typedef struct string {
    const char *text;
    uint64_t length;
} string;

/* For "%.*s". */
#define SHOWN(s) (int)((s).length < 200 ? (s).length : 200), (s).text

static nbf_status read_string(cursor *c, string *s) {
    NBF_TRY(read_number(c, 8, &s->length));
    s->text = (const char *)c->file->data + c->at;
    return skip(c, s->length, 1);
}

enum { TYPE_U32 = 4, TYPE_STRING = 8, TYPE_ARRAY = 9 };

static nbf_status skip_values(cursor *c, uint64_t type, uint64_t count, int depth) {
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    if (type >= NBF_COUNT(sizes))
        return NBF_FAIL(c->error, NBF_INVALID, "%" PRIu64 " is not a value type", type);
    if (sizes[type]) return skip(c, count, sizes[type]);
    if (depth > NBF_MAX_NESTING)
        return NBF_FAIL(c->error, NBF_UNSUPPORTED, "arrays nest deeper than the limit of %d",
                        NBF_MAX_NESTING);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t inner = 0, length = 0;
        if (type == TYPE_ARRAY) NBF_TRY(read_number(c, 4, &inner));
        NBF_TRY(read_number(c, 8, &length));
        NBF_TRY(
            skip_values(c, inner, length, depth + 1)); /* a string is an array of type 0, bytes */
    }
    return NBF_OK;
}

static nbf_status read_key(cursor *c, uint64_t *alignment) {
    static const char wanted[] = "general.alignment";
    string key = {0};
    uint64_t type = 0;
    NBF_TRY(read_string(c, &key));
    NBF_TRY(read_number(c, 4, &type));
    if (key.length != strlen(wanted) || memcmp(key.text, wanted, key.length) != 0) {
        NBF_TRY_IN(skip_values(c, type, 1, 1), c->error, "key %.*s", SHOWN(key));
        return NBF_OK;
    }
    NBF_TRY(read_number(c, 4, alignment));
    if (type != TYPE_U32 || *alignment == 0 || *alignment & (*alignment - 1))
        return NBF_FAIL(c->error, NBF_INVALID,
                        "%s is %" PRIu64 " of type %" PRIu64 ", not a power of two in a u32",
                        wanted, *alignment, type);
    return NBF_OK;
}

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

static nbf_status place(nbf_stored *t, size_t base, nbf_error *error) {
    const size_t offset = t->bytes;
    const char *name = nbf_gguf_type_name(t->ggml_type);
    if (name)
        snprintf(t->format, sizeof t->format, "%s", name);
    else
        snprintf(t->format, sizeof t->format, "GGUF type %d", t->ggml_type);
    t->bytes = 0; /* stays so for a type whose size we do not know */
    const nbf_status sized = nbf_stored_count(t)
                                 ? nbf_gguf_size(t->ggml_type, t->rank, t->shape, &t->bytes, NULL)
                                 : NBF_OK;
    if (sized == NBF_INVALID)
        return nbf_gguf_size(t->ggml_type, t->rank, t->shape, &t->bytes, error);
    if (base > t->file->bytes || offset > t->file->bytes - base ||
        t->bytes > t->file->bytes - base - offset)
        return NBF_FAIL(error, NBF_INVALID,
                        "its %zu bytes at offset %zu run past the end of the file at byte %zu: is "
                        "the download truncated?",
                        t->bytes, offset, t->file->bytes);
    t->data = t->file->data + base + offset;
    return NBF_OK;
}

static nbf_status read_counts(cursor *c, uint64_t *tensors, uint64_t *keys) {
    uint64_t version = 0;
    NBF_TRY(read_number(c, 4, &version));
    if (version && !(version & 0xffff))
        return NBF_FAIL(c->error, NBF_UNSUPPORTED, "a big-endian GGUF file");
    if (version != 2 && version != 3)
        return NBF_FAIL(c->error, NBF_UNSUPPORTED,
                        "GGUF version %" PRIu64 ": nibfold reads versions 2 and 3", version);
    NBF_TRY(read_number(c, 8, tensors));
    NBF_TRY(read_number(c, 8, keys));
    if (*tensors > NBF_MAX_TENSORS || *keys > NBF_MAX_TENSORS)
        return NBF_FAIL(c->error, NBF_UNSUPPORTED,
                        "it claims %" PRIu64 " tensors and %" PRIu64
                        " keys; the limit is %d of each",
                        *tensors, *keys, NBF_MAX_TENSORS);
    return NBF_OK;
}

nbf_status nbf_gguf_read(const nbf_file *file, nbf_stored_list *list, nbf_error *error) {
    cursor c = {file, 4, error};
    uint64_t tensors = 0, keys = 0, alignment = 32;
    NBF_TRY(read_counts(&c, &tensors, &keys));
    for (uint64_t i = 0; i < keys; i++) NBF_TRY(read_key(&c, &alignment));
    const size_t first = list->count;
    for (uint64_t i = 0; i < tensors; i++) {
        nbf_stored t = {.file = file, .in_gguf = true};
        string name = {0};
        NBF_TRY(read_string(&c, &name));
        if (memchr(name.text, 0, name.length))
            return NBF_FAIL(error, NBF_INVALID, "tensor %.*s: its name holds a zero byte",
                            SHOWN(name));
        NBF_TRY_IN(read_record(&c, &t), error, "tensor %.*s", SHOWN(name));
        NBF_TRY(nbf_stored_add(list, &t, name.text, name.length, error));
    }
    const size_t base = (size_t)nbf_round_up((int64_t)c.at, (int64_t)alignment);
    for (size_t i = first; i < list->count; i++)
        NBF_TRY_IN(place(&list->items[i], base, error), error, "tensor %s", list->items[i].name);
    return nbf_stored_arrange(list, first, error);
}
