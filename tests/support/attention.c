#include "tests/support/attention.h"

#include "layout/elements.h"
#include "tests/support/products.h"

const nbf_cache_type cache_types[9] = {NBF_CACHE_F32,  NBF_CACHE_F16,  NBF_CACHE_BF16,
                                       NBF_CACHE_Q8_0, NBF_CACHE_Q4_0, NBF_CACHE_IQ4_NL,
                                       NBF_CACHE_Q4_1, NBF_CACHE_Q5_0, NBF_CACHE_Q5_1};

const nbf_isa *attention_isas(void) {
    static nbf_isa list[16];
    size_t count = 0;
    if (list[0]) return list;
    for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
        const nbf_kernels *owner = *k;
        while (!owner->attention) owner = owner->base;
        size_t at = 0;
        while (at < count && list[at] != owner->isa) at++;
        if (at == count) list[count++] = owner->isa;
    }
    return list;
}

static size_t bytes_in(nbf_cache_type type, int64_t count) {
    size_t bytes = 0;
    if (count) OK(nbf_gguf_size((int)type, 1, &count, &bytes, &error));
    return bytes;
}

static int64_t at(const nbf_strides *s, int64_t sequence, int64_t token, int64_t head) {
    return sequence * s->sequence + token * s->token + head * s->head;
}

/* Returns the elements from the first to the last. */
static int64_t lay_out(nbf_strides *s, const int64_t shape[4], int64_t gap) {
    int64_t *strides[] = {&s->head, &s->token, &s->sequence}, inner = shape[3];
    int32_t order[] = {0, 1, 2};
    if (gap) shuffle(order, 3);
    for (int i = 0; i < 3; i++) {
        *strides[order[i]] = inner + gap * random_below(3);
        inner = *strides[order[i]] * nbf_max(1, shape[2 - order[i]]);
    }
    return shape[1] ? at(s, shape[0] - 1, shape[1] - 1, shape[2] - 1) + shape[3] : 0;
}

static void *random_floats(nbf_type type, int64_t count, float size) {
    uint8_t *values = scratch(nbf_stream_bytes(type, count));
    for (int64_t i = 0; i < count; i++)
        nbf_narrow(values, type, i, &(float){size * random_unit()}, 1);
    return guarded(values, nbf_stream_bytes(type, count));
}

static nbf_type float_type(nbf_cache_type type) {
    if (type == NBF_CACHE_F32) return NBF_F32;
    return type == NBF_CACHE_F16 ? NBF_F16 : type == NBF_CACHE_BF16 ? NBF_BF16 : NBF_TYPE_DEFAULT;
}

static bool has_offset(nbf_cache_type type) {
    return type == NBF_CACHE_Q4_1 || type == NBF_CACHE_Q5_1;
}

static void fill_cache(nbf_cache *c, const int64_t shape[4], bool scattered) {
    const int64_t count = lay_out(&c->strides, shape,
                                  !scattered            ? 0
                                  : float_type(c->type) ? 1
                                                        : 32);
    if (float_type(c->type)) {
        c->data = random_floats(float_type(c->type), count, 1);
        return;
    }
    const size_t bytes = bytes_in(c->type, count), block = bytes_in(c->type, 32);
    const float step = c->type == NBF_CACHE_Q8_0 || c->type == NBF_CACHE_IQ4_NL ? 0.01f : 0.1f;
    uint8_t *data = scratch(bytes);
    for (size_t i = 0; i < bytes; i++) data[i] = (uint8_t)random_bits();
    for (size_t i = 0; i < bytes; i += block)
        nbf_narrow(data + i, NBF_F16, 0, (float[]){step * random_unit(), random_unit()},
                   1 + has_offset(c->type));
    c->data = guarded(data, bytes);
}

void fill_attention(nbf_attention_args *a, bool scattered) {
    a->size = sizeof *a;
    a->sequences = nbf_max(1, a->sequences);
    if (!a->kv_heads) a->kv_heads = a->heads;
    if (!a->value_length) a->value_length = a->key_length;
    if (!a->q_type) a->q_type = NBF_F32;
    if (!a->out_type) a->out_type = NBF_F32;
    int64_t shape[] = {a->sequences, a->tokens, a->heads, a->key_length};
    a->q = random_floats(a->q_type, lay_out(&a->q_strides, shape, scattered), 5);
    shape[3] = a->value_length;
    lay_out(&a->out_strides, shape, scattered);
    int64_t cache[] = {a->rows ? 1 : a->sequences, a->rows ? a->cache_tokens : a->keys, a->kv_heads,
                       a->key_length};
    fill_cache(&a->k, cache, scattered);
    cache[3] = a->value_length;
    fill_cache(&a->v, cache, scattered);
}

void add_mask(nbf_attention_args *a) {
    nbf_mask *m = &a->mask;
    if (!m->type) m->type = NBF_F32;
    if (!m->tokens) m->tokens = a->tokens;
    m->sequences = nbf_max(1, m->sequences);
    m->heads = nbf_max(1, m->heads);
    const size_t bytes = nbf_stream_bytes(m->type, m->sequences * m->heads * m->tokens * a->keys);
    m->data = guarded(memset(scratch(bytes), m->type == NBF_U8, bytes), bytes);
}

static int64_t mask_index(const nbf_attention_args *a, int64_t sequence, int64_t head,
                          int64_t token, int64_t key) {
    const nbf_mask *m = &a->mask;
    const int64_t matrix = sequence % m->sequences * m->heads + head % m->heads;
    return (matrix * m->tokens + token % m->tokens) * a->keys + key;
}

void set_mask(const nbf_attention_args *a, int64_t sequence, int64_t head, int64_t token,
              int64_t key, float bias) {
    if (a->mask.type == NBF_U8) bias = bias == -INFINITY ? 0.0f : bias == 0 ? 1.0f : 200.0f;
    nbf_narrow((void *)a->mask.data, a->mask.type, mask_index(a, sequence, head, token, key), &bias,
               1);
}

static uint8_t *head_of(const nbf_attention_args *a, const nbf_cache *c, int64_t sequence,
                        int64_t token, int64_t head) {
    return (uint8_t *)c->data +
           bytes_in(c->type, at(&c->strides, a->rows ? 0 : sequence, token, head));
}

void spoil_token(const nbf_attention_args *a, const nbf_cache *c, int64_t sequence, int64_t token,
                 bool nan) {
    const float bad = nan ? NAN : -INFINITY;
    const int64_t length = c == &a->k ? a->key_length : a->value_length;
    for (int64_t head = 0; head < a->kv_heads; head++) {
        uint8_t *data = head_of(a, c, sequence, token, head);
        if (float_type(c->type))
            nbf_narrow(data, float_type(c->type), random_below(length), &bad, 1);
        else
            nbf_narrow(data + bytes_in(c->type, 32 * random_below(length / 32)), NBF_F16,
                       random_below(1 + has_offset(c->type)), &bad, 1);
    }
}

int64_t results_in(const nbf_attention_args *a) {
    return a->sequences * a->tokens * a->heads * a->value_length;
}

float *attend(nbf_attention_args a) {
    nbf_attention_plan plan = NBF_INIT(nbf_attention_plan);
    OK(nbf_attention_query(&a, &plan, &error));
    a.workspace = guarded_nans(a.workspace_bytes = plan.workspace_bytes);
    const int64_t span = at(&a.out_strides, a.sequences - 1, a.tokens - 1, a.heads - 1);
    const size_t size = nbf_stream_bytes(a.out_type, 1), length = (size_t)a.value_length;
    const size_t bytes = size * ((size_t)span + length);
    uint8_t *out = a.out = guarded(memset(scratch(bytes), 0x5a, bytes), bytes);
    OK(nbf_attention(&a, &error));
    float *dense = scratch((size_t)results_in(&a) * sizeof *dense);
    for (int64_t i = 0; i < a.sequences * a.tokens * a.heads; i++) {
        const int64_t first =
            at(&a.out_strides, i / a.heads / a.tokens, i / a.heads % a.tokens, i % a.heads);
        nbf_widen(dense + i * a.value_length, a.out_type, out, first, a.value_length);
        memset(out + size * (size_t)first, 0x5a, size * length);
    }
    for (size_t i = 0; i < bytes; i++) CHECK(out[i] == 0x5a, "byte %zu between rows changed", i);
    return dense;
}

/* The reference. */

typedef struct query {
    int64_t sequence, token, head;
} query;

static int64_t token_of(const nbf_attention_args *a, int64_t sequence, int64_t key) {
    return a->rows ? a->rows[sequence * a->keys + key] : key;
}

static double bias_of(const nbf_attention_args *a, query q, int64_t key) {
    const int64_t length = a->lengths ? a->lengths[q.sequence] : a->keys;
    const int64_t distance = length - a->tokens + q.token - key;
    if (key >= length || token_of(a, q.sequence, key) < 0 || (a->causal && distance < 0) ||
        (a->window && llabs(distance) >= a->window))
        return -INFINITY;
    const double alibi = a->slopes ? -a->slopes[q.head] * (double)llabs(distance) : 0;
    if (!a->mask.data) return alibi;
    const double entry =
        nbf_get(a->mask.type, a->mask.data, mask_index(a, q.sequence, q.head, q.token, key));
    if (a->mask.type == NBF_U8) return entry != 0 ? alibi : -INFINITY;
    return alibi +
           (a->mask.factors && entry != -INFINITY ? a->mask.factors[q.head] * entry : entry);
}

/* [keys][length] */
static float *widen_cache(const nbf_attention_args *a, const nbf_cache *c, int64_t length,
                          int64_t sequence, int64_t head) {
    const size_t bytes = bytes_in(c->type, length);
    uint8_t *rows = scratch((size_t)a->keys * bytes);
    float *values = scratch((size_t)(a->keys * length) * sizeof *values);
    if (!a->keys) return values;
    for (int64_t key = 0; key < a->keys; key++)
        if (token_of(a, sequence, key) >= 0)
            memcpy(rows + (size_t)key * bytes,
                   head_of(a, c, sequence, token_of(a, sequence, key), head), bytes);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_import_gguf((int)c->type, 2, (int64_t[]){a->keys, length}, rows, (size_t)a->keys * bytes,
                       &t, &error));
    OK(nbf_dequantize(&t, NBF_F32, values, (size_t)(a->keys * length) * sizeof *values, &error));
    nbf_tensor_release(&t);
    return values;
}

static float largest_of(const float *values, int64_t count) {
    float most = 0;
    for (int64_t i = 0; i < count; i++) most = fabsf(values[i]) > most ? fabsf(values[i]) : most;
    return most;
}

/* Returns the most that one of them can be out by. */
static double find_scores(const nbf_attention_args *a, query q, const float *k, bool rounded,
                          double *scores) {
    float x[NBF_MAX_HEAD_LENGTH];
    nbf_widen(x, a->q_type, a->q, at(&a->q_strides, q.sequence, q.token, q.head), a->key_length);
    const double scale = a->scale != 0 ? a->scale : 1 / sqrt((double)a->key_length);
    const double step = rounded ? largest_of(x, a->key_length) / 32767.0 : 0;
    double worst = 0;
    for (int64_t key = 0; key < a->keys; key++, k += a->key_length) {
        const double bias = scores[key] = bias_of(a, q, key);
        double dot = 0, slack = 0;
        if (bias == -INFINITY) continue;
        for (int64_t i = 0; i < a->key_length; i++) {
            dot += (double)x[i] * k[i];
            slack += fabsf(k[i]) * (0x1p-22 * fabsf(x[i]) + step / 2);
        }
        dot *= scale;
        scores[key] += a->soft_cap != 0 ? a->soft_cap * tanh(dot / a->soft_cap) : dot;
        worst = fmax(worst, slack * fabs(scale) + 0x1p-21 * (fabs(bias) + a->soft_cap));
    }
    return worst;
}

static void check_query(const float *out, const nbf_attention_args *a, query q, const float *k,
                        const float *v, bool rounded, double *weights) {
    const double slack = find_scores(a, q, k, rounded, weights);
    double largest = a->sinks ? a->sinks[q.head] : -INFINITY, sums[NBF_MAX_HEAD_LENGTH] = {0};
    for (int64_t key = 0; key < a->keys; key++) largest = fmax(largest, weights[key]);
    double total = a->sinks ? exp(a->sinks[q.head] - largest) : 0, size = 0;
    for (int64_t key = 0; key < a->keys; key++, v += a->value_length) {
        if (weights[key] == -INFINITY) continue;
        const double weight = exp(weights[key] - largest);
        for (int64_t i = 0; i < a->value_length; i++) sums[i] += weight * v[i];
        total += weight;
        size += weight * largest_of(v, a->value_length);
    }
    const double stored = a->out_type == NBF_F32 ? 0 : a->out_type == NBF_F16 ? 0x1p-11 : 0x1p-8;
    const double bound = (2 * slack + (rounded ? 5e-4 : 4e-6) + stored) * size / fmax(total, 1) +
                         (a->out_type == NBF_F16 ? 0x1p-25 : 1e-18) * (size > 0);
    for (int64_t i = 0; i < a->value_length; i++) {
        const double expected = sums[i] / fmax(total, 1);
        CHECK(fabs(out[i] - expected) <= bound,
              "%s: sequence %d, token %d, head %d, value %d is %.9g, not %.9g within %.2g",
              nbf_isa_name(a->isa), (int)q.sequence, (int)q.token, (int)q.head, (int)i,
              (double)out[i], expected, bound);
    }
}

void assert_attention(const float *out, const nbf_attention_args *a) {
    nbf_attention_plan plan = NBF_INIT(nbf_attention_plan);
    OK(nbf_attention_query(a, &plan, &error));
    double *weights = scratch((size_t)a->keys * sizeof *weights);
    const int64_t group = a->heads / a->kv_heads;
    for (int64_t i = 0; i < a->sequences * a->kv_heads; i++) {
        const int64_t sequence = i / a->kv_heads, kv_head = i % a->kv_heads;
        const float *k = widen_cache(a, &a->k, a->key_length, sequence, kv_head);
        const float *v = widen_cache(a, &a->v, a->value_length, sequence, kv_head);
        for (int64_t row = 0; row < a->tokens * group; row++) {
            const query q = {sequence, row / group, kv_head * group + row % group};
            check_query(out + ((sequence * a->tokens + q.token) * a->heads + q.head) *
                                  a->value_length,
                        a, q, k, v, plan.precision != NBF_PRECISION_F32, weights);
        }
    }
}
