/* Reads GGUF's numbers and strings, and never past the end. For gguf*.c alone. */
#ifndef NBF_IO_GGUF_CURSOR_H
#define NBF_IO_GGUF_CURSOR_H

#include "io/system/file.h"

typedef struct cursor {
    const uint8_t *data;
    size_t bytes, at;
    nbf_error *error;
} cursor;

/* Moves past `count` items of `size` bytes. */
static inline nbf_status skip(cursor *c, uint64_t count, uint64_t size) {
    if (count > (c->bytes - c->at) / size)
        return NBF_FAIL(
            c->error, NBF_INVALID,
            "the header runs past the end of the file at byte %zu: is the download truncated?",
            c->bytes);
    c->at += count * size;
    if (c->at > NBF_MAX_HEADER_BYTES)
        return NBF_FAIL(c->error, NBF_UNSUPPORTED, "the header has more than the limit of %d bytes",
                        NBF_MAX_HEADER_BYTES);
    return NBF_OK;
}

static inline nbf_status read_number(cursor *c, size_t bytes, uint64_t *value) {
    NBF_TRY(skip(c, 1, bytes));
    *value = 0;
    memcpy(value, c->data + c->at - bytes, bytes);
    return NBF_OK;
}

static inline nbf_status read_count(cursor *c, const char *of_what, uint64_t *count) {
    NBF_TRY(read_number(c, 8, count));
    if (*count <= NBF_MAX_TENSORS) return NBF_OK;
    return NBF_FAIL(c->error, NBF_UNSUPPORTED, "it claims %" PRIu64 " %s; the limit is %d", *count,
                    of_what, NBF_MAX_TENSORS);
}

typedef struct string {
    const char *text;
    uint64_t length;
} string;

/* For "%.*s". */
#define SHOWN(s) (int)((s).length < 200 ? (s).length : 200), (s).text

static inline nbf_status read_string(cursor *c, string *s) {
    NBF_TRY(read_number(c, 8, &s->length));
    s->text = (const char *)c->data + c->at;
    return skip(c, s->length, 1);
}

#endif
