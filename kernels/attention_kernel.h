/* The contract between attention and the kernels of each instruction set.
 *
 * A kernel takes some rows, each a head of a query, through one tile of keys, and brings their
 * running softmax up to date. attention_scalar.c defines the result. The others match it up to the
 * order of their sums, the last bits of an exponential and, if they are asked to, rounding to
 * int16.
 */
#ifndef NBF_ATTENTION_KERNEL_H
#define NBF_ATTENTION_KERNEL_H

#include <nibfold/attention.h>

#include "base/sizes.h"
#include "kernels/delta_kernel.h"

#include <math.h>

enum {
    NBF_TILE_KEYS = 64,
    NBF_MOST_TILE_ROWS = 132,
    NBF_CACHE_BLOCK = 32, /* values; a kernel reads whole blocks of the float types too */
    NBF_MOST_LANES = 16,
    NBF_KEY_RUN = 4 /* the keys that few rows take at a time */
};

/* A weight below the exponential of this, about 2^-64 of the largest, is taken for zero. That keeps
 * out subnormal products, which many CPUs are slow at. */
#define NBF_LEAST_EXPONENT (-44.0f)

NBF_INLINE float nbf_softmax_weight(float exponent) {
    return exponent < NBF_LEAST_EXPONENT ? 0 : expf(exponent);
}

/* 0 if there is no such type. */
NBF_INLINE int nbf_block_bytes(nbf_cache_type type) {
    switch (type) {
    case NBF_CACHE_F32: return 128;
    case NBF_CACHE_F16:
    case NBF_CACHE_BF16: return 64;
    case NBF_CACHE_Q8_0: return 34;
    case NBF_CACHE_Q5_1: return 24;
    case NBF_CACHE_Q5_0: return 22;
    case NBF_CACHE_Q4_1: return 20;
    case NBF_CACHE_Q4_0:
    case NBF_CACHE_IQ4_NL: return 18;
    default: return 0;
    }
}

NBF_INLINE bool nbf_is_quantized_cache(nbf_cache_type type) {
    return nbf_block_bytes(type) < 2 * NBF_CACHE_BLOCK;
}

/* The types whose codes a kernel may multiply as integers. */
NBF_INLINE bool nbf_is_integer_cache(nbf_cache_type type) {
    return type == NBF_CACHE_Q8_0 || type == NBF_CACHE_Q4_0 || type == NBF_CACHE_IQ4_NL;
}

/* A tile's keys, or their values. */
typedef struct nbf_cache_tile {
    nbf_cache_type type;
    bool integer;        /* it may be multiplied in int16 */
    const int8_t *table; /* of IQ4_NL */
    int length, room;    /* of a head, and that in whole blocks; the rest is zeros */
    /* Each key's first head. Up to a multiple of 2 * NBF_MOST_LANES, the first key is repeated. */
    const uint8_t *key[NBF_TILE_KEYS];
    int64_t head_bytes; /* from there to its next head */
    int64_t ahead;      /* and to what is worth prefetching; or 0 */
} nbf_cache_tile;

/* A row's softmax so far. A key's weight is exp(score - largest). */
typedef struct nbf_softmax {
    float totals[NBF_MOST_LANES]; /* they add up to the sum of the weights */
    float largest;                /* starts at -FLT_MAX */
    float factor;                 /* from a product with the row to a score */
} nbf_softmax;

/* Some rows, on their way through the keys. */
typedef struct nbf_attending {
    float *q; /* [rows][k.room], in f32 or as `round_query` left them */
    nbf_softmax *softmax;
    float *sums; /* [rows][v.room]: the values, by their weights */
} nbf_attending;

typedef float nbf_tile_row[NBF_TILE_KEYS];

typedef struct nbf_attention_tile {
    nbf_cache_tile k, v;
    int keys, rows; /* at least 1 of each */
    /* Few rows may go through several heads, each with as many rows of its own. Those are
     * `head_rows` apart in the state, and one more in the bias and the scratch. */
    int heads, head_rows;
    nbf_attending state; /* Q can be read for one row more */
    float soft_cap;
    /* NULL, or what is added to each score. Minus infinity replaces it, whatever it is. Any value
     * that a row does not see is finite. */
    nbf_tile_row *bias;
    /* Scratch, for one row more. For an integer V, `spare` has `v.room` words for each. */
    nbf_tile_row *scores;
    float *spare;
} nbf_attention_tile;

/* Few rows read the cache where it lies, and more widen it first. These are level on Zen 3. */
NBF_INLINE bool nbf_has_few_rows(const nbf_attention_tile *t) {
    return t->rows <= (t->v.integer ? 4 : 8);
}

typedef struct nbf_attention_kernel {
    /* For a `k` that is integer: rounds a row of f32 in place, and returns its scale. NULL if the
     * kernel has no integer products, since they would be no faster. */
    float (*round_query)(float *q, int room);
    void (*attend)(const nbf_attention_tile *tile);
    void (*delta_rule)(const nbf_delta_strip *strip);
} nbf_attention_kernel;

extern const nbf_attention_kernel nbf_scalar_attention;

#endif
