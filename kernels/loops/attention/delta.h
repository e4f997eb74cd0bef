/* The gated delta rule. The lanes go across the state's rows, which are transposed into L1, so
 * nothing is summed across a vector. One pass for each token changes the state, reads its result
 * out, and recalls what the next token's key will find. */
#ifndef NBF_LOOPS_DELTA_H
#define NBF_LOOPS_DELTA_H

#include "kernels/delta_kernel.h"
#include "kernels/loops/attention/softmax.h"
#include "kernels/loops/attention/strips.h"

typedef floats state_column[STRIP_VECTORS];

/* For each column, a token's decay, and its key times that. */
typedef struct fading {
    float decay[NBF_MAX_DELTA_LENGTH], key[NBF_MAX_DELTA_LENGTH];
} fading;

NBF_INLINE void find_fading(const nbf_delta_strip *s, int64_t token, fading *f) {
    const uint8_t *decays = nbf_at_token(s->decay, token), *key = nbf_at_token(s->k, token);
    floats decay = exponential((floats)splat_word(decays));
    for (int i = 0; i < s->length; i += LANES) {
        if (s->per_column) decay = exponential(load_floats(decays + 4 * i));
        store_floats(f->decay + i, decay);
        store_floats(f->key + i, load_floats(key + 4 * i) * decay);
    }
}

/* From `rows` to `turned`, or back. They are copied in their own order, which memory is faster in.
 */
NBF_INLINE void turn_state(state_column *turned, uint8_t *rows, int length, const bool back) {
    const size_t size = sizeof(floats) * (size_t)length;
    float near[LANES * NBF_MAX_DELTA_LENGTH];
    for (int v = 0; v < STRIP_VECTORS; v++, rows += size) {
        if (!back) memcpy(near, rows, size);
        for (int first = 0; first < length; first += LANES) {
            floats square[LANES];
            NBF_UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = back ? turned[first + i][v] : load_floats(near + i * length + first);
            transpose(square);
            NBF_UNROLL
            for (int i = 0; i < LANES; i++) {
                if (back) store_floats(near + i * length + first, square[i]);
                if (!back) turned[first + i][v] = square[i];
            }
        }
        if (back) memcpy(rows, near, size);
    }
}

/* `recalled` is for this token when it starts, and for the next when it ends. */
NBF_INLINE void take_token(const nbf_delta_strip *s, int64_t token, int top, state_column *turned,
                           const fading *now, const fading *next, floats *recalled) {
    const uint8_t *q = nbf_at_token(s->q, token), *k = nbf_at_token(s->k, token);
    floats change[STRIP_VECTORS], out[STRIP_VECTORS];
    NBF_UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++) {
        const floats value = load_floats(nbf_at_token(s->v, token) + 4 * (top + v * LANES));
        change[v] = (value - recalled[v]) * (floats)splat_word(nbf_at_token(s->rate, token));
        out[v] = recalled[v] = (floats){0};
    }
    for (int64_t i = 0, length = s->length; i < length; i++) {
        const floats key = (floats)splat_word(k + 4 * i), query = (floats)splat_word(q + 4 * i);
        const floats decay = splat(now->decay[i]), next_key = splat(next->key[i]);
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) {
            const floats state = turned[i][v] = madd(change[v], key, turned[i][v] * decay);
            out[v] = accumulate(out[v], state, query);
            recalled[v] = accumulate(recalled[v], state, next_key);
        }
    }
    NBF_UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++)
        store_floats((uint8_t *)nbf_at_token(s->out, token) + 4 * (top + v * LANES),
                     out[v] * s->scale);
}

static void delta_rule(const nbf_delta_strip *s) {
    state_column turned[NBF_MAX_DELTA_LENGTH];
    fading fadings[2];
    for (int top = 0; top < NBF_DELTA_ROWS; top += STRIP_WIDTH) {
        floats recalled[STRIP_VECTORS] = {0};
        turn_state(turned, (uint8_t *)s->state + 4 * top * s->length, s->length, false);
        find_fading(s, 0, fadings);
        for (int i = 0; i < s->length; i++) {
            NBF_UNROLL
            for (int v = 0; v < STRIP_VECTORS; v++)
                recalled[v] = madd(turned[i][v], splat(fadings->key[i]), recalled[v]);
        }
        for (int64_t token = 0; token < s->tokens; token++) {
            fading *next = &fadings[nbf_min(token + 1, s->tokens - 1) % 2];
            if (token + 1 < s->tokens) find_fading(s, token + 1, next);
            take_token(s, token, top, turned, &fadings[token % 2], next, recalled);
        }
        turn_state(turned, s->new_state + 4 * top * s->length, s->length, true);
    }
}

#endif
