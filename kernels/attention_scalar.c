/* The definition of a tile of attention, in plain C. */
#include "kernels/attention_kernel.h"
#include "layout/elements.h"
#include "layout/formats/gguf_blocks.h"

#include <math.h>

static void widen_block(float *out, const nbf_gguf_type *g, const uint8_t *block) {
    if (!g->decode) {
        nbf_widen(out, g->type, block, 0, NBF_CACHE_BLOCK);
        return;
    }
    uint8_t codes[NBF_CACHE_BLOCK];
    uint16_t halves[2] = {0};
    float scale_and_offset[2];
    g->decode(block, codes, (void *[NBF_PARTS]){[NBF_SCALES] = halves, [NBF_OFFSETS] = halves + 1},
              0);
    nbf_widen(scale_and_offset, NBF_F16, halves, 0, 2);
    for (int i = 0; i < NBF_CACHE_BLOCK; i++) {
        const int code = g->table ? g->table[codes[i]] : nbf_integer_of(g->type, codes[i]);
        out[i] = scale_and_offset[0] * (float)code + scale_and_offset[1];
    }
}

static void widen_head(float *out, const nbf_cache_tile *c, int key, int head) {
    const uint8_t *block = c->key[key] + head * c->head_bytes;
    for (int at = 0; at < c->room; at += NBF_CACHE_BLOCK, block += nbf_block_bytes(c->type))
        widen_block(out + at, nbf_find_gguf_type((int)c->type), block);
}

static float score(const nbf_attention_tile *t, int row, float bias, const float *k) {
    const float *q = t->state.q + row * t->k.room;
    float product = 0;
    for (int i = 0; i < t->k.room; i++) product += q[i] * k[i];
    product *= t->state.softmax[row].factor;
    if (t->soft_cap != 0) product = t->soft_cap * tanhf(product / t->soft_cap);
    return bias == -INFINITY ? bias : product + bias;
}

static void add_value(const nbf_attention_tile *t, int row, float score, const float *v) {
    nbf_softmax *s = &t->state.softmax[row];
    float *sums = t->state.sums + row * t->v.room;
    const float largest = score > s->largest ? score : s->largest;
    const float old = nbf_softmax_weight(s->largest - largest),
                fresh = nbf_softmax_weight(score - largest);
    for (int i = 0; i < t->v.room; i++) sums[i] = old * sums[i] + fresh * v[i];
    s->totals[0] = old * s->totals[0] + fresh;
    s->largest = largest;
}

static void attend(const nbf_attention_tile *t) {
    float k[NBF_MAX_HEAD_LENGTH] = {0}, v[NBF_MAX_HEAD_LENGTH] = {0};
    for (int head = 0; head < t->heads; head++) {
        const int top = head * t->head_rows;
        for (int key = 0; key < t->keys; key++) {
            widen_head(k, &t->k, key, head);
            widen_head(v, &t->v, key, head);
            for (int row = top; row < top + t->rows; row++)
                add_value(t, row, score(t, row, t->bias ? t->bias[row + head][key] : 0, k), v);
        }
    }
}

const nbf_attention_kernel nbf_scalar_attention = {NULL, attend, nbf_scalar_delta};
