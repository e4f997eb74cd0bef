#include "kernels/attention/sight.h"

#include "layout/elements.h"

#include <math.h>

static int64_t length_of(const nbf_attention_args *a, int64_t sequence) {
    return a->lengths ? nbf_get_bits(a->lengths, sequence, 32) : a->keys;
}

static int64_t first_seen(const nbf_attention_args *a, int64_t position) {
    return position - a->window + 1;
}

static int64_t end_seen(const nbf_attention_args *a, int64_t position) {
    return position + (a->causal ? 1 : a->window);
}

nbf_row_band nbf_band_of(const nbf_attention_job *job, int64_t sequence, int64_t band) {
    const nbf_attention_args *a = &job->args;
    nbf_row_band b = {.sequence = sequence, .first_row = band * job->band_rows};
    b.rows = (int)nbf_min(job->band_rows, job->rows - b.first_row);
    b.first_token = b.first_row / job->group;
    b.tokens = (int)((b.first_row + b.rows - 1) / job->group - b.first_token + 1);
    b.position = length_of(a, sequence) - a->tokens + b.first_token;
    b.first_key = nbf_max(0, first_seen(a, b.position));
    b.end_key = nbf_min(length_of(a, sequence), end_seen(a, b.position + b.tokens - 1));
    b.end_key = nbf_max(b.first_key, b.end_key);
    return b;
}

static uint64_t bits_below(int64_t end) {
    return end <= 0 ? 0 : end >= NBF_TILE_KEYS ? UINT64_MAX : ((uint64_t)1 << end) - 1;
}

static const uint8_t *mask_row(const nbf_mask *m, int64_t sequence, int64_t token, int64_t head,
                               int64_t key) {
    const int64_t at =
        nbf_offset_of(&m->strides, sequence % m->sequences,
                      token < m->tokens ? token : token % m->tokens, head % m->heads);
    return (const uint8_t *)m->data + (at + key) * nbf_bits(m->type) / 8;
}

/* Nearly every tile of a mask is all plain, or all hidden. */
NBF_INLINE uint64_t read_entries(const uint8_t *row, int count, bool *biased, const int bits,
                                 const uint32_t plain, const uint32_t hidden) {
    if (count == NBF_TILE_KEYS) {
        const uint64_t ones = UINT64_MAX / (UINT64_MAX >> (64 - bits));
        uint64_t not_plain = 0, not_hidden = 0;
        for (int i = 0; i < bits; i++) {
            uint64_t word = 0;
            memcpy(&word, row + 8 * i, sizeof word);
            not_plain |= word ^ ones * plain;
            not_hidden |= word ^ ones * hidden;
        }
        if (!not_plain || !not_hidden) return not_hidden ? UINT64_MAX : 0;
    }
    uint64_t seen = 0;
    bool other = false;
    for (int i = 0; i < count; i++) {
        const uint32_t entry = nbf_get_bits(row, i, bits);
        seen |= (uint64_t)(entry != hidden) << i;
        other |= (entry != hidden) & (entry != plain);
    }
    *biased |= other && bits > 8;
    return seen;
}

static uint64_t read_mask(nbf_type type, const uint8_t *row, int count, bool *biased) {
    switch (type) {
    case NBF_U8: return read_entries(row, count, biased, 8, 1, 0);
    case NBF_F16: return read_entries(row, count, biased, 16, 0, 0xfc00);
    case NBF_BF16: return read_entries(row, count, biased, 16, 0, 0xff80);
    default: return read_entries(row, count, biased, 32, 0, 0xff800000);
    }
}

static uint64_t stored_keys(const nbf_attention_args *a, int64_t sequence, int64_t first,
                            int count) {
    uint64_t stored = bits_below(count);
    for (int i = 0; a->rows && i < count; i++)
        stored ^= (uint64_t)(nbf_get_bits(a->rows, sequence * a->keys + first + i, 32) >> 31) << i;
    return stored;
}

void nbf_look(const nbf_attention_job *job, const nbf_row_band *band, int64_t first, nbf_sight *s) {
    const nbf_attention_args *a = &job->args;
    const nbf_mask *m = &a->mask;
    const int count = (int)nbf_min(NBF_TILE_KEYS, band->end_key - first);
    s->first = first;
    s->any = 0;
    s->biased = a->slopes || (m->data && m->heads > 1);
    for (int t = 0; t < band->tokens; t++) {
        const int64_t position = band->position + t - s->first;
        uint64_t allowed = m->data ? 0 : UINT64_MAX;
        for (int64_t head = 0; m->data && head < m->heads; head++)
            allowed |= read_mask(m->type,
                                 mask_row(m, band->sequence, band->first_token + t, head, s->first),
                                 count, &s->biased);
        s->seen[t] =
            allowed & bits_below(end_seen(a, position)) & ~bits_below(first_seen(a, position));
        s->any |= s->seen[t];
    }
    if (!s->any) return;
    s->any &= stored_keys(a, band->sequence, s->first, count);
    for (int t = 0; t < band->tokens; t++) s->seen[t] &= s->any;
}

static void widen_mask(const nbf_mask *m, const uint8_t *row, int64_t head, int count, float *out) {
    const float factor = m->factors ? nbf_get(NBF_F32, m->factors, head) : 1;
    if (m->type == NBF_U8) {
        for (int i = 0; i < count; i++) out[i] = row[i] ? 0 : -INFINITY;
        return;
    }
    nbf_widen(out, m->type, row, 0, count);
    for (int i = 0; i < count; i++) out[i] = out[i] == -INFINITY ? out[i] : out[i] * factor;
}

void nbf_find_bias(const nbf_attention_job *job, const nbf_row_band *band, const nbf_sight *sight,
                   int64_t kv_head, int row, const uint8_t *bits, int keys, float *bias) {
    const nbf_attention_args *a = &job->args;
    const int64_t token = (band->first_row + row) / job->group, t = token - band->first_token;
    const int64_t head = kv_head * job->group + (band->first_row + row) % job->group;
    const int count = bits[keys - 1] + 1;
    float all[NBF_TILE_KEYS] = {0};
    if (sight->biased && a->mask.data)
        widen_mask(&a->mask, mask_row(&a->mask, band->sequence, token, head, sight->first), head,
                   count, all);
    if (a->slopes) {
        const float slope = nbf_get(NBF_F32, a->slopes, head);
        const float distance = (float)(band->position + t - sight->first);
        for (int i = 0; i < count; i++) all[i] -= slope * fabsf(distance - (float)i);
    }
    for (uint64_t hidden = sight->any & ~sight->seen[t]; hidden; hidden &= hidden - 1)
        all[__builtin_ctzll(hidden)] = -INFINITY;
    for (int i = 0; i < keys; i++) bias[i] = all[bits[i]];
}
