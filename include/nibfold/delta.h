/* Linear attention by the gated delta rule, as in Qwen3.5 and Kimi Linear. nibfold.h states the
 * conventions. For each head, token by token, with a state S[length][length]:
 *
 *     S   = S * exp(decay)                 the same for all of S, or for each of its columns
 *     S   = S + rate * (v - S * k) * k^T
 *     out = scale * S * q
 *
 * The threads, the pool and the caller's floating-point mode never change a bit of the results. */
#ifndef NIBFOLD_DELTA_H
#define NIBFOLD_DELTA_H

#include <nibfold/attention.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { NBF_MAX_DELTA_LENGTH = 256 };

/* Every array is of f32. */
typedef struct nbf_delta_args {
    size_t size;
    int64_t sequences; /* default 1 */
    int64_t tokens;    /* may be 0 */
    /* Head h uses Q's and K's head h % key_heads, as ggml has it. The default is `heads`. */
    int64_t heads, key_heads;
    int64_t length; /* a multiple of 32 */

    const void *q, *k, *v;
    nbf_strides q_strides, k_strides, v_strides;
    /* [sequences, tokens, heads]. A decay is at most 0, and `per_column` gives each a length. */
    const void *decay, *rate;
    bool per_column;
    float scale; /* default 1 / sqrt(length) */

    const void *state; /* [sequences, heads, length, length] */
    void *new_state;   /* it may be the same */
    void *out;         /* [sequences, tokens, heads, length] */

    nbf_isa isa; /* these four are as in nbf_matmul_args */
    int threads;
    nbf_parallel_for_fn *parallel_for;
    void *pool;
} nbf_delta_args;

/* Allocates nothing, and needs no workspace. */
NBF_API nbf_status nbf_delta_rule(const nbf_delta_args *args, nbf_error *error);

#ifdef __cplusplus
}
#endif
#endif
