/* The tensors that lie in a model's files. */
#ifndef NBF_IO_STORED_H
#define NBF_IO_STORED_H

#include "io/system/file.h"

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
    bool hidden;       /* it is part of another tensor's entry, or of a packed file's own */
    size_t ordinal;    /* in its file's header */
    size_t padding;    /* that follows `bytes`, and that its checksum covers too */
    char checksum[16]; /* as its packed file records it, or zeros */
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

#endif
