/* The parts of the program. Each ends it if a check fails. */
#ifndef NBF_RELEASED_PARTS_H
#define NBF_RELEASED_PARTS_H

#include "tests/released/1.0/support.h"

void use_tensors(void);
void use_graphs(void);
void use_gguf(void);
void use_foreign(void);
void use_files(void);

/* What 1.0 made of a sample in some format. Every digest here was printed by release 1.0. */
typedef struct outcome {
    nbf_type type, scale_type, added_type; /* the last is 0 without added offsets */
    int block;
    uint32_t tensor, int8_product, int16_product;
} outcome;

enum { GGUF_N = 19, GGUF_K = 512, GGUF_SAMPLES = 9 };

typedef struct gguf_sample {
    const char *name;
    int ggml_type;
    size_t block_bytes;
    size_t scale_at, halves; /* the f16 fields of a block; without any, an exponent byte */
    outcome was;
} gguf_sample;

extern const gguf_sample gguf_samples[GGUF_SAMPLES];

const uint8_t *gguf_blocks(const gguf_sample *s, size_t *bytes);
void check_gguf_tensor(const gguf_sample *s, const nbf_tensor *t);
void check_gguf_weights(const gguf_sample *s, const nbf_weights *w);

/* Random buffers for 32 by 128 weights, with f16 scales for groups of 32. */
const nbf_foreign *foreign_sample(nbf_scheme scheme, int bits);

#endif
