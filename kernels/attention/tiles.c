#include "kernels/attention/tiles.h"

#include "layout/elements.h"
#include "layout/formats/gguf_blocks.h"

#include <math.h>

typedef struct key_list {
    int count;
    uint8_t bit[NBF_TILE_KEYS]; /* in the sight */
    int32_t token[NBF_TILE_KEYS];
} key_list;

/* With `apart`, each key of a run comes from its own part of the tile. So a kernel reads several
 * long streams, which memory serves twice as fast on Zen 3 as it does neighbouring short ones. */
static void list_keys(const nbf_visit *v, const nbf_sight *sight, uint64_t taken, bool apart,
                      key_list *list) {
    enum { PART = NBF_TILE_KEYS / NBF_KEY_RUN };
    const nbf_attention_args *a = &v->job->args;
    int count = 0;
    if (apart && taken == UINT64_MAX)
        for (; count < NBF_TILE_KEYS; count++)
            list->bit[count] = (uint8_t)(count % NBF_KEY_RUN * PART + count / NBF_KEY_RUN);
    else
        for (; taken; taken &= taken - 1) list->bit[count++] = (uint8_t)__builtin_ctzll(taken);
    for (int i = 0; i < count; i++) list->token[i] = (int32_t)sight->first + list->bit[i];
    for (int i = 0; a->rows && i < count; i++)
        list->token[i] =
            (int32_t)nbf_get_bits(a->rows, v->band.sequence * a->keys + list->token[i], 32);
    list->count = count;
}

/* The keys after a full tile are likely to be wanted, and to follow it. Streams without gaps are
 * best left to the hardware, unless they are short. */
static int64_t distance_ahead(const nbf_attention_tile *t, const nbf_cache_tile *c, int64_t token) {
    const int64_t read = t->heads * nbf_cache_bytes(c->type, c->length);
    if (t->keys < NBF_TILE_KEYS || c->length < c->room) return 0;
    if (!nbf_has_few_rows(t) || read < 1024) return NBF_TILE_KEYS * token;
    return read == token ? 0 : 2 * token;
}

static void describe(const nbf_visit *v, const nbf_cache *cache, int64_t kv_head,
                     const key_list *keys, const nbf_attention_tile *t, nbf_cache_tile *c) {
    const nbf_strides *s = &cache->strides;
    const int64_t token = nbf_cache_bytes(cache->type, s->token);
    const uint8_t *first =
        (const uint8_t *)cache->data +
        nbf_cache_bytes(cache->type, nbf_offset_of(s, v->band.sequence, 0, kv_head));
    c->head_bytes = nbf_cache_bytes(cache->type, s->head);
    c->ahead = distance_ahead(t, c, token);
    for (int i = 0; i < keys->count; i++) c->key[i] = first + keys->token[i] * token;
}

static void copy_into_blocks(nbf_cache_tile *c, int keys, uint8_t *copy) {
    const size_t bytes = (size_t)nbf_cache_bytes(c->type, c->length);
    const size_t room = (size_t)nbf_cache_bytes(c->type, c->room);
    for (int i = 0; bytes < room && i < keys; i++, copy += room) {
        memset(copy + bytes, 0, room - bytes);
        c->key[i] = memcpy(copy, c->key[i], bytes);
    }
}

/* The exponents in 32 bits of values or, if they are in blocks, in the first 32 of each. */
static uint32_t exponents_of(nbf_cache_type type) {
    switch (type) {
    case NBF_CACHE_F32: return 0x7f800000;
    case NBF_CACHE_BF16: return 0x7f807f80;
    case NBF_CACHE_F16:
    case NBF_CACHE_Q4_1:
    case NBF_CACHE_Q5_1: return 0x7c007c00;
    default: return 0x7c00;
    }
}

/* One more than an exponent of all ones carries into the sign. */
static bool is_finite(const nbf_cache_tile *c, const uint8_t *head) {
    const uint32_t exponents = exponents_of(c->type), ones = exponents & ~(exponents << 1);
    const int64_t bytes = nbf_cache_bytes(c->type, c->room);
    uint32_t carries = 0;
    if (nbf_is_quantized_cache(c->type))
        for (int64_t at = 0; at < bytes; at += nbf_block_bytes(c->type))
            carries |= (nbf_get_bits(head + at, 0, 32) & exponents) + ones;
    else
        for (int64_t i = 0; i < bytes / 4; i++)
            carries |= (nbf_get_bits(head, i, 32) & exponents) + ones;
    return !(carries & 0x80008000);
}

/* A weight of zero would not keep a NaN out. So such a value is dropped, and the rows that do see
 * it get a NaN for their score. */
static void drop_nans(nbf_attention_tile *t, const key_list *keys, uint64_t partly_seen) {
    static const float zeros[NBF_MAX_HEAD_LENGTH];
    for (int i = 0; i < keys->count; i++) {
        if (!(partly_seen >> keys->bit[i] & 1) || is_finite(&t->v, t->v.key[i])) continue;
        t->v.key[i] = (const uint8_t *)zeros;
        for (int row = 0; row < t->rows; row++)
            if (t->bias[row][i] != -INFINITY) t->bias[row][i] = NAN;
    }
}

static void set_type(nbf_cache_tile *c, nbf_cache_type type, bool integer, int64_t length,
                     int room) {
    c->type = type;
    c->integer = integer;
    c->table = nbf_find_gguf_type((int)type)->table;
    c->length = (int)length;
    c->room = room;
}

static void start_tile(const nbf_visit *v, nbf_attention_tile *t) {
    const nbf_attention_job *job = v->job;
    const nbf_attention_args *a = &job->args;
    set_type(&t->k, a->k.type, job->integer_k, a->key_length, job->key_room);
    set_type(&t->v, a->v.type, job->integer_v, a->value_length, job->value_room);
    t->head_rows = job->band_rows;
    t->soft_cap = a->soft_cap;
    t->scores = (void *)(v->desk + job->desk.scores);
    t->spare = (void *)(v->desk + job->desk.spare);
}

/* Unless the sight is biased, a token's heads are alike. */
static void find_biases(const nbf_visit *v, const nbf_sight *sight, const key_list *keys,
                        int64_t kv_head, int top, int rows, nbf_tile_row *bias) {
    const int64_t alike = sight->biased ? 1 : v->job->group;
    for (int row = 0; row < rows;) {
        const int64_t end = nbf_min(rows, row + alike - (v->band.first_row + top + row) % alike);
        nbf_find_bias(v->job, &v->band, sight, kv_head, top + row, keys->bit, keys->count,
                      bias[row]);
        while (++row < end) memcpy(bias[row], bias[row - 1], sizeof *bias);
    }
}

static void run_tile(const nbf_visit *v, const nbf_sight *sight, const key_list *keys, int head,
                     int top, uint64_t partly_seen, nbf_attention_tile *t) {
    const nbf_attention_job *job = v->job;
    const int64_t kv_head = v->first_head + head;
    describe(v, &job->args.k, kv_head, keys, t, &t->k);
    describe(v, &job->args.v, kv_head, keys, t, &t->v);
    copy_into_blocks(&t->k, t->keys, v->desk + job->desk.padded_k);
    copy_into_blocks(&t->v, t->keys, v->desk + job->desk.padded_v);
    for (int i = 0; t->bias && i < t->heads; i++)
        find_biases(v, sight, keys, kv_head + i, top, t->rows, t->bias + i * (t->head_rows + 1));
    if (t->bias && partly_seen) drop_nans(t, keys, partly_seen);
    for (int i = t->keys; i % (2 * NBF_MOST_LANES); i++) {
        t->k.key[i] = t->k.key[0];
        t->v.key[i] = t->v.key[0];
    }
    t->state = nbf_rows_from(v, head, top);
    job->kernel->attend(t);
}

void nbf_attend_tokens(const nbf_visit *v, const nbf_sight *sight, int first, int last) {
    const nbf_attention_job *job = v->job;
    const nbf_row_band *b = &v->band;
    uint64_t taken = 0, by_all = job->args.mask.data && job->args.mask.heads > 1 ? 0 : UINT64_MAX;
    for (int token = first; token <= last; token++) {
        taken |= sight->seen[token];
        by_all &= sight->seen[token];
    }
    nbf_attention_tile t;
    key_list keys;
    start_tile(v, &t);
    const int top = (int)nbf_max(0, (b->first_token + first) * job->group - b->first_row);
    t.rows = (int)nbf_min(b->rows, (b->first_token + last + 1) * job->group - b->first_row) - top;
    list_keys(v, sight, taken, nbf_has_few_rows(&t), &keys);
    t.keys = keys.count;
    t.bias = sight->biased || by_all != taken ? (void *)(v->desk + job->desk.bias) : NULL;
    const bool in_place = by_all == taken && t.k.length == t.k.room && t.v.length == t.v.room;
    t.heads = nbf_has_few_rows(&t) && in_place ? v->heads : 1;
    for (int head = 0; head < v->heads; head += t.heads)
        run_tile(v, sight, &keys, head, top, taken & ~by_all, &t);
}
