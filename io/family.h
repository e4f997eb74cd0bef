/* Quantized checkpoints in safetensors. Each family, in a file of its own, knows which tensors make
 * one weight and what its configuration means. Widths and group sizes may differ between layers, so
 * they come from the shapes where those tell. */
#ifndef NBF_IO_FAMILY_H
#define NBF_IO_FAMILY_H

#include "io/model.h"

enum { NBF_MOST_PARTS = 8 };

/* A weight that is being described. */
typedef struct nbf_layer {
    const nbf_model *model;
    const nbf_stored *codes;
    char stem[1024];  /* the name of the codes up to its last dot */
    const char *leaf; /* the rest, with the dot */
    nbf_stored *parts[NBF_MOST_PARTS];
    int part_count;
    nbf_entry *entry;
    nbf_error *error;
} nbf_layer;

typedef struct nbf_checkpoint_family {
    /* Whether `codes` is the codes of one of the family's weights. */
    bool (*recognizes)(const nbf_layer *l);
    /* Claims the other tensors, and ends with a function that gives the entry its form. */
    nbf_status (*describe)(nbf_layer *l);
} nbf_checkpoint_family;

extern const nbf_checkpoint_family nbf_gptq_family, nbf_mlx_family, nbf_compressed_tensors_family;

/* The tensor that is named by the stem and `suffix`, or NULL. */
nbf_stored *nbf_sibling(const nbf_layer *l, const char *suffix);

/* The same, and it becomes a part of the weight. */
const nbf_stored *nbf_claim(nbf_layer *l, const char *suffix);

/* Empty for NULL. */
nbf_buffer nbf_buffer_of(const nbf_stored *s);

/* Checks that a part is there, with elements and at least two axes. */
nbf_status nbf_need_matrix(const nbf_layer *l, const nbf_stored *s, const char *name);

/* 0 if it is absent or no positive int. */
int64_t nbf_setting(const json_t *object, const char *key);

/* The configured group size, unless the number of groups contradicts it. */
int64_t nbf_block_for(int64_t k, int64_t groups, int64_t configured);

/* The entry is `f`, and its format is `family` and the width. Unless `stack` is NULL, its axes but
 * the last make up N. */
nbf_status nbf_give_foreign(nbf_layer *l, const nbf_foreign *f, const char *family,
                            const nbf_stored *stack);

#endif
