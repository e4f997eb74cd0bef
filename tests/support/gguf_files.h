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
    built = (contents){scratch(4096), 0};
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

/* Of one row. */
static inline void put_tensor(const char *name, uint64_t k, uint32_t type, uint64_t offset) {
    put_string(name);
    put(2, 4);
    put(k, 8);
    put(1, 8);
    put(type, 4);
    put(offset, 8);
}

static inline const char *saved(const char *path, size_t data_bytes) {
    write_file(path, built.data, (built.bytes + 31) / 32 * 32 + data_bytes);
    return path;
}

#endif
