/* Files mapped read-only, and the tensors that lie in them. */
#ifndef NBF_IO_FILE_H
#define NBF_IO_FILE_H

#include <nibfold/tensor.h>

#include "base/tags.h"

/* Limits, far above any real model. docs/files.md lists them. */
enum { NBF_MAX_HEADER_BYTES = 100 << 20, NBF_MAX_TENSORS = 1 << 20, NBF_MAX_NESTING = 64 };

typedef struct nbf_file {
    struct nbf_file *next;
    const uint8_t *data;
    size_t bytes;
    char path[];
} nbf_file;

/* Maps a file and puts it at the head of a list. */
nbf_status nbf_file_map(const char *path, nbf_file **list, nbf_error *error);

void nbf_file_unmap_all(nbf_file *list);

/* A tensor as a file stores it. */
typedef struct nbf_stored {
    char *name;
    const nbf_file *file;
    char format[24];
    nbf_type type; /* 0 unless the format is a plain array of one of our types */
    int rank;
    int64_t shape[NBF_MAX_RANK];
    const uint8_t *data;
    size_t bytes;
    bool in_gguf;
    int ggml_type;
    bool is_part; /* it belongs to another tensor's entry */
} nbf_stored;

/* Checks that no length is negative and that their product does not overflow. */
nbf_status nbf_stored_check_shape(const nbf_stored *tensor, nbf_error *error);

NBF_INLINE int64_t nbf_stored_count(const nbf_stored *tensor) {
    return nbf_product(tensor->shape, tensor->rank);
}

NBF_INLINE bool nbf_stored_as(const nbf_stored *tensor, const char *format) {
    return strcmp(tensor->format, format) == 0;
}

/* The type of a plain array of int8 or FP8, which means nothing without a scale; otherwise 0. */
NBF_INLINE nbf_type nbf_type_of_codes(const nbf_stored *tensor) {
    if (nbf_stored_as(tensor, "F8_E4M3")) return NBF_F8_E4M3;
    if (nbf_stored_as(tensor, "F8_E5M2")) return NBF_F8_E5M2;
    return nbf_stored_as(tensor, "I8") ? NBF_I8 : NBF_TYPE_DEFAULT;
}

typedef struct nbf_stored_list {
    nbf_stored *items;
    size_t count, room;
} nbf_stored_list;

/* Appends a copy of `tensor`, named by `length` bytes of `name`. */
nbf_status nbf_stored_add(nbf_stored_list *list, const nbf_stored *tensor, const char *name,
                          size_t length, nbf_error *error);

/* Sorts one file's tensors, the items from `first` on, by place, and checks that none overlap. */
nbf_status nbf_stored_arrange(nbf_stored_list *list, size_t first, nbf_error *error);

void nbf_stored_free(nbf_stored_list *list);

/* Strings, for free(); NULL if memory runs out. */
NBF_PRINTF(1, 2) char *nbf_text(const char *format, ...);
char *nbf_path_beside(const char *path, const char *name);

NBF_INLINE bool nbf_ends_with(const char *text, const char *end) {
    const size_t length = strlen(text), tail = strlen(end);
    return length >= tail && strcmp(text + length - tail, end) == 0;
}

#endif
