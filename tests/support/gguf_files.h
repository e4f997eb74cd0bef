/* Builds a GGUF file a field at a time, so that any of them can be wrong. */
#ifndef NBF_TESTS_GGUF_FILES_H
#define NBF_TESTS_GGUF_FILES_H

#include "tests/support/files.h"

static contents built;

static inline void put(uint64_t value, size_t bytes) {
    memcpy(built.data + built.bytes, &value, bytes);
    built.bytes += bytes;
}

static inline void put_string(const char *text) {
    put(strlen(text), 8);
    for (; *text; text++) put((uint8_t)*text, 1);
}

static inline void start_gguf(uint32_t version, uint64_t tensors, uint64_t keys) {
    built = (contents){scratch(1 << 16), 0};
    put(0x46554747, 4);
    put(version, 4);
    put(tensors, 8);
    put(keys, 8);
}

static inline void put_text_key(const char *key, const char *text) {
    put_string(key);
    put(8, 4);
    put_string(text);
}

static inline void put_number_key(const char *key, uint32_t number) {
    put_string(key);
    put(4, 4);
    put(number, 4);
}

/* The items follow. ggml's type 5 is i32, and 8 a string. */
static inline void put_array_key(const char *key, uint32_t type, uint64_t count) {
    put_string(key);
    put(9, 4);
    put(type, 4);
    put(count, 8);
}

static inline void put_shaped_tensor(const char *name, int rank, const int64_t *shape,
                                     uint32_t type, uint64_t offset) {
    put_string(name);
    put((uint64_t)rank, 4);
    while (rank--) put((uint64_t)shape[rank], 8);
    put(type, 4);
    put(offset, 8);
}

/* Of one row. */
static inline void put_tensor(const char *name, uint64_t k, uint32_t type, uint64_t offset) {
    put_shaped_tensor(name, 2, (int64_t[]){1, (int64_t)k}, type, offset);
}

/* After the header: the bytes of the next tensor. */
static inline void put_data(const void *data, size_t bytes) {
    built.bytes = (built.bytes + 31) / 32 * 32;
    memcpy(built.data + built.bytes, data, bytes);
    built.bytes += bytes;
}

static inline const char *saved(const char *path, size_t data_bytes) {
    write_file(path, built.data, (built.bytes + 31) / 32 * 32 + data_bytes);
    return path;
}

#endif
