/* ggml's block formats, as compact tensors. */
#ifndef NBF_FORMATS_GGUF_BLOCKS_H
#define NBF_FORMATS_GGUF_BLOCKS_H

#include "layout/formats/gguf_decoder.h"
#include "layout/tensor.h"

typedef struct nbf_gguf_type {
    const char *name;
    int values, bytes;         /* of one of ggml's blocks; 0 if we do not know */
    nbf_type type;             /* 0 if we do not read it */
    nbf_block_decoder *decode; /* NULL if the bytes are a plain array */
    nbf_type scale_type;
    int block;
    nbf_type offset_type; /* added */
    bool two_levels;      /* each of ggml's blocks has an f16 for its scales, and one for offsets */
    const int8_t *table;
    const float *fractions; /* a lattice's table */
    const struct nbf_lattice *lattice;
} nbf_gguf_type;

/* Between two's complement and codes that count up from the lowest value, either way. */
NBF_INLINE void nbf_flip_top_bits(uint8_t *codes, int count, const int bits) {
    for (int i = 0; i < count; i++) codes[i] ^= (uint8_t)(1 << (bits - 1));
}

/* NULL if the number is unknown. */
const nbf_gguf_type *nbf_find_gguf_type(int ggml_type);

/* Undoes the decoder of a type that has one, for a block of index 0. It spoils `codes` and `parts`.
 */
void nbf_encode_gguf_block(int ggml_type, uint8_t *block, uint8_t *codes, void *const *parts);

/* Checks an import's arguments and describes its compact tensor. Of the buffers, that has only its
 * table, or `data` if it is a plain array. */
nbf_status nbf_accept_gguf(int ggml_type, int rank, const int64_t *shape, const void *data,
                           size_t bytes, nbf_tensor *t, nbf_error *error);

#endif
