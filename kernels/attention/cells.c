/* Takes a band through a split, a tile at a time. A tile has only keys that one of its rows sees.
 */
#include "kernels/attention/sight.h"
#include "layout/elements.h"
#include "layout/formats/gguf_blocks.h"

#include <float.h>
#include <math.h>

static const float zeros[NBF_MAX_HEAD_LENGTH];

/* One cell, or those of neighbouring heads. */
typedef struct visit {
    const nbf_attention_job *job;
    uint8_t *desk;
    nbf_row_band band;
    int64_t first_head;
    int heads;
    nbf_attending state; /* of the first head's rows, which the others' follow */
    nbf_attention_tile tile;
} visit;

/* Keys, as offsets in K and in V. */
typedef struct key_list {
    int count;
    int64_t offset[2][NBF_TILE_KEYS];
} key_list;

static nbf_attending rows_from(const visit *v, int head, int row) {
    const int64_t at = head * v->job->band_rows + row;
    return (nbf_attending){v->state.q + at * v->job->key_room, v->state.softmax + at,
                           v->state.sums + at * v->job->value_room};
}

static void open_row(const visit *v, int head, int row) {
    const nbf_attention_job *job = v->job;
    const nbf_attention_args *a = &job->args;
    const nbf_attending state = rows_from(v, head, row);
    const int64_t at = v->band.first_row + row;
    nbf_widen(state.q, a->q_type, a->q,
              nbf_offset_of(&a->q_strides, v->band.sequence, at / job->group,
                            (v->first_head + head) * job->group + at % job->group),
              a->key_length);
    for (int64_t i = a->key_length; i < job->key_room; i++) state.q[i] = 0;
    const float scale = a->scale != 0 ? a->scale : 1 / sqrtf((float)a->key_length);
    const float unit = job->integer_k ? job->kernel->round_query(state.q, job->key_room) : 1;
    *state.softmax = (nbf_softmax){.largest = -FLT_MAX, .factor = scale * unit};
    memset(state.sums, 0, (size_t)job->value_room * sizeof(float));
}

static void list_keys(const visit *v, int64_t first, uint64_t keys, key_list *list) {
    const nbf_attention_args *a = &v->job->args;
    const int64_t k_stride = nbf_cache_bytes(a->k.type, a->k.strides.token);
    const int64_t v_stride = nbf_cache_bytes(a->v.type, a->v.strides.token);
    int count = 0;
    for (; keys; keys &= keys - 1, count++) {
        const int64_t key = first + nbf_first_bit(keys);
        const int64_t token =
            a->rows ? nbf_get_bits(a->rows, v->band.sequence * a->keys + key, 32) : key;
        list->offset[0][count] = token * k_stride;
        list->offset[1][count] = token * v_stride;
    }
    list->count = count;
}

/* `side` is 0 for K and 1 for V. */
static void point_at_heads(visit *v, int side, int head, const key_list *now,
                           const key_list *next) {
    const nbf_cache *cache = side ? &v->job->args.v : &v->job->args.k;
    nbf_cache_tile *c = side ? &v->tile.v : &v->tile.k;
    const int64_t start = nbf_offset_of(&cache->strides, v->band.sequence, 0, v->first_head + head);
    const uint8_t *base = (const uint8_t *)cache->data + nbf_cache_bytes(cache->type, start);
    const int count = now->count, ahead = (int)nbf_min(count, next->count);
    for (int i = 0; i < count; i++) c->head[i] = base + now->offset[side][i];
    for (int i = count; i % (2 * NBF_MOST_LANES); i++) c->head[i] = (const uint8_t *)zeros;
    for (int i = 0; i < ahead; i++) c->ahead[i] = base + next->offset[side][i];
    for (int i = ahead; i < count; i++) c->ahead[i] = (const uint8_t *)zeros;
    if (c->length == c->room) return;
    const size_t bytes = (size_t)nbf_cache_bytes(c->type, c->length);
    const size_t room = (size_t)nbf_cache_bytes(c->type, c->room);
    uint8_t *copy = v->desk + v->job->desk.padded[side];
    for (int i = 0; i < count; i++, copy += room) {
        memset(copy + room - nbf_block_bytes(c->type), 0, (size_t)nbf_block_bytes(c->type));
        c->head[i] = memcpy(copy, c->head[i], bytes);
    }
}

/* Looks at the exponents of the values or, if they are in blocks, of the scales and offsets. */
static bool is_finite(const nbf_cache_tile *c, const uint8_t *head) {
    const uint32_t exponents =
        c->type == NBF_CACHE_F32                                                    ? 0x7f800000
        : c->type == NBF_CACHE_BF16                                                 ? 0x7f807f80
        : nbf_find_gguf_type((int)c->type)->offset_type || c->type == NBF_CACHE_F16 ? 0x7c007c00
                                                                                    : 0x7c00;
    const uint32_t lowest = exponents & ~(exponents << 1);
    const int64_t bytes = nbf_cache_bytes(c->type, c->room);
    uint32_t carries = 0;
    if (nbf_is_quantized_cache(c->type))
        for (int64_t at = 0; at < bytes; at += nbf_block_bytes(c->type))
            carries |= (nbf_get_bits(head + at, 0, 32) & exponents) + lowest;
    else
        for (int64_t i = 0; i < bytes / 4; i++)
            carries |= (nbf_get_bits(head, i, 32) & exponents) + lowest;
    return !(carries & 0x80008000);
}

/* A weight of zero would not keep a NaN out. So such a value is dropped, and the rows that do see
 * it get a NaN for their score. */
static void drop_nans(nbf_attention_tile *t, uint64_t taken, uint64_t seen_by_all) {
    for (int key = 0; taken; taken &= taken - 1, key++) {
        if (seen_by_all >> nbf_first_bit(taken) & 1 || is_finite(&t->v, t->v.head[key])) continue;
        t->v.head[key] = (const uint8_t *)zeros;
        for (int row = 0; row < t->rows; row++)
            if (t->bias[row][key] != -INFINITY) t->bias[row][key] = NAN;
    }
}

/* Takes the band's tokens from `first` to `last` through the keys that any of them sees. */
static void attend_tokens(visit *v, const nbf_sight *sight, int first, int last,
                          const key_list *next) {
    const nbf_attention_job *job = v->job;
    const nbf_row_band *b = &v->band;
    uint64_t taken = 0, by_all = UINT64_MAX;
    for (int t = first; t <= last; t++) {
        taken |= sight->seen[t];
        by_all &= sight->seen[t];
    }
    if (job->args.mask.data && job->args.mask.heads > 1) by_all = 0;
    key_list now;
    list_keys(v, sight->first, taken, &now);
    const int top = (int)nbf_max(0, (b->first_token + first) * job->group - b->first_row);
    nbf_attention_tile *t = &v->tile;
    t->rows = (int)nbf_min(b->rows, (b->first_token + last + 1) * job->group - b->first_row) - top;
    t->keys = now.count;
    t->bias = sight->biased || by_all != taken ? (void *)(v->desk + job->desk.bias) : NULL;
    for (int head = 0; head < v->heads; head++) {
        point_at_heads(v, 0, head, &now, next);
        point_at_heads(v, 1, head, &now, next);
        for (int row = 0; t->bias && row < t->rows; row++)
            nbf_find_bias(job, b, sight, v->first_head + head, top + row, taken, t->bias[row]);
        if (t->bias) drop_nans(t, taken, by_all);
        t->state = rows_from(v, head, top);
        job->kernel->attend(t);
    }
}

/* Tokens that see little of each other's keys, as those of sequences that share a cache do, go one
 * at a time. */
static void attend_tile(visit *v, const nbf_sight *sight, const key_list *next) {
    int first = 0, last = v->band.tokens - 1, pairs = 0;
    while (!sight->seen[first]) first++;
    while (!sight->seen[last]) last--;
    for (int t = first; t <= last; t++) pairs += __builtin_popcountll(sight->seen[t]);
    if (3 * pairs >= (last - first + 1) * __builtin_popcountll(sight->any)) {
        attend_tokens(v, sight, first, last, next);
        return;
    }
    for (int t = first; t <= last; t++)
        if (sight->seen[t]) attend_tokens(v, sight, t, t, next);
}

/* The first tile of the next split is looked at too, to prefetch it. */
static void attend_split(visit *v, int64_t split) {
    const nbf_row_band *b = &v->band;
    const int64_t tiles = nbf_ceil_div(b->end_key - b->first_key, NBF_TILE_KEYS);
    const int64_t first = b->first_key + tiles * split / v->job->splits * NBF_TILE_KEYS;
    const int64_t end = b->first_key + tiles * (split + 1) / v->job->splits * NBF_TILE_KEYS;
    nbf_sight sights[2];
    key_list next;
    nbf_look(v->job, b, first, end, sights);
    for (int i = 0; sights[i].any && sights[i].first < end; i = !i) {
        nbf_look(v->job, b, sights[i].first + NBF_TILE_KEYS, end + 1, &sights[!i]);
        list_keys(v, sights[i].first, 0, &next);
        if (sights[!i].any) list_keys(v, sights[!i].first, sights[!i].any, &next);
        attend_tile(v, &sights[i], &next);
    }
}

static void describe(nbf_cache_tile *c, nbf_cache_type type, bool integer, int64_t length,
                     int room) {
    c->type = type;
    c->integer = integer;
    c->table = nbf_find_gguf_type((int)type)->table;
    c->length = (int)length;
    c->room = room;
}

static void sit_down(visit *v, const nbf_attention_job *job, int worker) {
    const nbf_attention_args *a = &job->args;
    v->job = job;
    v->desk = job->workspace + job->desks + worker * job->desk.bytes;
    describe(&v->tile.k, a->k.type, job->integer_k, a->key_length, job->key_room);
    describe(&v->tile.v, a->v.type, job->integer_v, a->value_length, job->value_room);
    v->tile.soft_cap = a->soft_cap;
    v->tile.scores = (void *)(v->desk + job->desk.scores);
    v->tile.spare = (void *)(v->desk + job->desk.spare);
}

void nbf_attend_cells(const nbf_attention_job *job, int64_t first, int64_t end, int worker) {
    const int64_t kv_heads = job->args.kv_heads;
    visit v;
    sit_down(&v, job, worker);
    for (int64_t cell = first; cell < end; cell += v.heads) {
        const int64_t outer = cell / job->bands / kv_heads;
        v.band = nbf_band_of(job, outer / job->splits, cell % job->bands);
        v.first_head = cell / job->bands % kv_heads;
        v.heads = (int)nbf_min(job->heads_at_once, nbf_min(end - cell, kv_heads - v.first_head));
        v.state = job->splits > 1 ? nbf_results_of(job, cell, 0)
                                  : (nbf_attending){.softmax = (void *)(v.desk + job->desk.softmax),
                                                    .sums = (void *)(v.desk + job->desk.sums)};
        v.state.q = (void *)(v.desk + job->desk.q);
        for (int head = 0; head < v.heads; head++)
            for (int row = 0; row < v.band.rows; row++) open_row(&v, head, row);
        attend_split(&v, outer % job->splits);
        for (int head = 0; job->splits == 1 && head < v.heads; head++)
            for (int row = 0; row < v.band.rows; row++)
                nbf_finish_row(job, v.band.sequence, v.first_head + head, v.band.first_row + row,
                               rows_from(&v, head, row), 0);
    }
}
