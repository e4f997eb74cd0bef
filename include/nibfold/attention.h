/* out = softmax(scale * Q * K^T + mask) * V, fused. nibfold.h states the conventions.
 *
 * The threads, the pool and the caller's floating-point mode never change a bit of the result. Nor
 * does anything that is stored in a key or a value that a query does not see, NaN included. */
#ifndef NIBFOLD_ATTENTION_H
#define NIBFOLD_ATTENTION_H

#include <nibfold/matmul.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { NBF_MAX_HEAD_LENGTH = 1024 };

/* The numbers are ggml's, and so are the blocks of the quantized types, which hold 32 values. */
typedef enum nbf_cache_type {
    NBF_CACHE_F32 = 0,
    NBF_CACHE_F16 = 1,
    NBF_CACHE_Q4_0 = 2,
    NBF_CACHE_Q4_1 = 3,
    NBF_CACHE_Q5_0 = 6,
    NBF_CACHE_Q5_1 = 7,
    NBF_CACHE_Q8_0 = 8,
    NBF_CACHE_IQ4_NL = 20,
    NBF_CACHE_BF16 = 30
} nbf_cache_type;

/* From one sequence, token or head to the next. A head's own values are side by side. The defaults
 * are those of a dense [sequences, tokens, heads, length]. With blocks, they are multiples of 32.
 */
typedef struct nbf_strides {
    int64_t sequence, token, head;
} nbf_strides;

/* K or V, where the runtime keeps it. The two may overlap, as they do in latent attention. */
typedef struct nbf_cache {
    const void *data;
    nbf_cache_type type;
    nbf_strides strides;
} nbf_cache;

/* [sequences, heads, tokens, keys], by default dense. An axis that is shorter than the call's is
 * repeated, so its length must divide that. */
typedef struct nbf_mask {
    const void *data;
    /* f32 (default), f16 or bf16, which is added to the score, and hides the key if it is minus
     * infinity; or u8, which hides it if it is 0. */
    nbf_type type;
    int64_t sequences, heads, tokens; /* default 1, 1 and the call's */
    nbf_strides strides;
    const float *factors; /* for each head, what the mask is multiplied by: ggml's form of ALiBi */
} nbf_mask;

/* A sequence's queries are its last tokens: of n keys, query t has the position n - tokens + t. It
 * sees a key unless one of `lengths`, `rows`, `causal`, `window` and `mask` hides it. A query that
 * sees none gives zeros. */
typedef struct nbf_attention_args {
    size_t size;
    int64_t sequences;    /* default 1 */
    int64_t tokens, keys; /* of each sequence; either may be 0 */
    /* Query head h uses K's and V's head h / (heads / kv_heads). The default is `heads`. */
    int64_t heads, kv_heads;
    int64_t key_length, value_length; /* of a head; the second defaults to the first */

    const void *q;
    void *out;
    nbf_type q_type, out_type; /* f32 (default), f16 or bf16 */
    nbf_strides q_strides, out_strides;
    nbf_cache k, v;

    const int32_t *lengths; /* for each sequence, how many of the keys it has */
    /* [sequences, keys]: the token of K and V that holds each key, or if it is negative, none. The
     * sequences then share one cache, of `cache_tokens`. */
    const int32_t *rows;
    int64_t cache_tokens;
    bool causal;    /* hides keys after the query's position */
    int64_t window; /* hides keys that many positions away, or more */
    nbf_mask mask;

    float scale;    /* default 1 / sqrt(key_length) */
    float soft_cap; /* a score s becomes soft_cap * tanh(s / soft_cap), before any mask */
    const float
        *slopes;        /* ALiBi: for each head, what a score loses for each position of distance */
    const float *sinks; /* for each head, one more score, whose value is zero */

    /* Anything but f32 lets Q and the softmax be rounded to 16-bit integers, where they meet Q8_0,
     * Q4_0 or IQ4_NL and that is faster. Sums are always in f32, or exact. */
    nbf_precision precision;
    nbf_isa isa;

    /* As in nbf_matmul_args. Each thread needs a part of the workspace, so one that is smaller than
     * the plan's, but enough for one thread, is no error: fewer are used. */
    int threads;
    nbf_parallel_for_fn *parallel_for;
    void *pool;
    void *workspace;
    size_t workspace_bytes;
} nbf_attention_args;

typedef struct nbf_attention_plan {
    size_t size;
    size_t workspace_bytes; /* never falls as `keys` grows, and from 32768 on, does not grow */
    char kernel[48];        /* its name, such as "q8_0-f16-int16-avx2" */
    nbf_isa isa;            /* this and the next two are what will really be used */
    nbf_precision precision;
    int threads;
} nbf_attention_plan;

/* Says what nbf_attention would do. No buffer is looked at. */
NBF_API nbf_status nbf_attention_query(const nbf_attention_args *args, nbf_attention_plan *plan,
                                       nbf_error *error);

/* Allocates nothing. `out` may overlap no other buffer. A NaN in a query, or in a key or a value
 * that it sees, gives NaN in that query's result. */
NBF_API nbf_status nbf_attention(const nbf_attention_args *args, nbf_error *error);

#ifdef __cplusplus
}
#endif
#endif
