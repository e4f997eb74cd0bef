/* GroupQueryAttention in f32: the new tokens are rotated and join the cache, and then attend. */
#include "integrations/onnxruntime/operation.h"
#include "integrations/onnxruntime/pace.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    SEQLENS_K,
    TOTAL_LENGTH,
    COS_CACHE,
    SIN_CACHE,
    POSITION_IDS,
    BIAS,
    HEAD_SINK,
    INPUTS
};

enum { MOST_HEADS = 1024, TOKENS_IN_TASK = 16 };

typedef struct attention {
    kernel base;
    int64_t heads, kv_heads, window;
    float scale, soft_cap;
    bool rotates, interleaved, smooth;
} attention;

/* One run. The caches are [sequences, kv_heads, room, length]. */
typedef struct step {
    const attention *node;
    operand in[INPUTS];
    int64_t sequences, tokens, length;
    int64_t new_keys; /* `tokens`, or 0 if another node has put them in the cache */
    int64_t total;    /* total_sequence_length */
    int64_t past_room, room, angles;
    const float *fresh[3]; /* the new Q, K and V */
    int64_t q_stride, kv_stride;
    float *present[2];
    int32_t *keys; /* of each sequence, with the new ones */
    float *rotated_q;
} step;

static OrtStatus *check_form(const node *from) {
    static const char *const known[] = {"num_heads",
                                        "kv_num_heads",
                                        "scale",
                                        "softcap",
                                        "do_rotary",
                                        "rotary_interleaved",
                                        "smooth_softmax",
                                        "local_window_size",
                                        "causal",
                                        "qk_output",
                                        "k_quant_type",
                                        "v_quant_type",
                                        "q_norm_epsilon",
                                        "k_norm_epsilon",
                                        "qk_norm_epsilon",
                                        "sliding_window_cache",
                                        "kv_cache_bit_width"};
    ORT_TRY(check_attribute_names(from, known, NBF_COUNT(known)));
    bool plain = text_attribute_is(from, "k_quant_type", "NONE") &&
                 text_attribute_is(from, "v_quant_type", "NONE") &&
                 !integer_attribute(from, "kv_cache_bit_width", 0) &&
                 !integer_attribute(from, "sliding_window_cache", 0) &&
                 !integer_attribute(from, "qk_output", 0) &&
                 integer_attribute(from, "causal", 1) == 1 && from->output_count == 3 &&
                 from->outputs[1] && from->outputs[2];
    for (size_t i = INPUTS; i < from->input_count; i++) plain &= !has_input(from, i);
    if (plain) return NULL;
    return refuse(&from->at, ORT_NOT_IMPLEMENTED, "it is not causal attention over a float cache");
}

static int64_t heads_in_query(const attention *a, bool packed) {
    return a->heads + (packed ? 2 * a->kv_heads : 0);
}

static OrtStatus *check_types(const attention *a, const node *from) {
    operand q, past;
    ORT_TRY(input_type(from, QUERY, &q));
    ORT_TRY(input_type(from, PAST_KEY, &past));
    if (q.buffer.type != NBF_F32 || (past.element && past.element != q.element))
        return refuse(&from->at, ORT_NOT_IMPLEMENTED, "it is not in f32");
    int64_t length = past.rank == 4 ? past.shape[3] : 0;
    if (q.rank == 3 && q.shape[2] > 0)
        length = q.shape[2] / heads_in_query(a, !has_input(from, KEY));
    if (length > NBF_MAX_HEAD_LENGTH)
        return refuse(&from->at, ORT_NOT_IMPLEMENTED, "a head has %" PRId64 " values", length);
    return NULL;
}

static OrtStatus *load(kernel *self, const node *from) {
    attention *a = (attention *)self;
    a->heads = integer_attribute(from, "num_heads", 0);
    a->kv_heads = integer_attribute(from, "kv_num_heads", 0);
    a->window = integer_attribute(from, "local_window_size", -1);
    a->scale = float_attribute(from, "scale", 0);
    a->soft_cap = float_attribute(from, "softcap", 0);
    a->rotates = integer_attribute(from, "do_rotary", 0) == 1;
    a->interleaved = integer_attribute(from, "rotary_interleaved", 0) == 1;
    a->smooth = integer_attribute(from, "smooth_softmax", 0) == 1;
    if (from->info) return NULL;
    if (a->kv_heads < 1 || a->heads < 1 || a->heads > MOST_HEADS || a->heads % a->kv_heads)
        return refuse(&self->at, ORT_NOT_IMPLEMENTED, "%" PRId64 " heads share %" PRId64, a->heads,
                      a->kv_heads);
    if (a->window < -1 || a->window == 0 || !(a->scale >= 0) || !(a->soft_cap >= 0))
        return refuse(&self->at, ORT_NOT_IMPLEMENTED, "its window, scale or softcap is unusual");
    /* Releases of the runtime differ in which comes first. */
    if (a->soft_cap > 0 && has_input(from, BIAS))
        return refuse(&self->at, ORT_NOT_IMPLEMENTED, "it has both a softcap and a bias");
    ORT_TRY(check_form(from));
    ORT_TRY(check_types(a, from));
    return pace_attention(&self->at);
}

static OrtStatus *read_tokens(const site *at, step *s) {
    const attention *a = s->node;
    const operand *q = &s->in[QUERY], *k = &s->in[KEY], *v = &s->in[VALUE];
    const int64_t heads = heads_in_query(a, !k->element);
    if (q->rank != 3 || q->shape[2] == 0 || q->shape[2] % heads || k->element != v->element)
        return refuse(at, ORT_INVALID_ARGUMENT,
                      "query is not [batch, tokens, %" PRId64 " heads], with both key and value or "
                      "neither",
                      heads);
    s->sequences = q->shape[0];
    s->tokens = q->shape[1];
    s->q_stride = q->shape[2];
    s->length = s->q_stride / heads;
    s->new_keys = k->rank == 3 && k->shape[1] == 0 ? 0 : s->tokens;
    const int64_t width = a->kv_heads * s->length;
    ORT_TRY(check_shape(at, "key", k, SHAPE(s->sequences, s->new_keys, width)));
    ORT_TRY(check_shape(at, "value", v, SHAPE(s->sequences, s->new_keys, width)));
    s->kv_stride = k->element ? width : s->q_stride;
    for (int i = QUERY; i <= VALUE; i++) s->fresh[i] = s->in[i].buffer.data;
    if (k->element || !s->fresh[QUERY]) return NULL;
    s->fresh[KEY] = s->fresh[QUERY] + a->heads * s->length;
    s->fresh[VALUE] = s->fresh[KEY] + width;
    return NULL;
}

static OrtStatus *read_cache(const site *at, step *s) {
    const operand *k = &s->in[PAST_KEY], *v = &s->in[PAST_VALUE], *total = &s->in[TOTAL_LENGTH];
    if (k->element != v->element)
        return refuse(at, ORT_INVALID_ARGUMENT, "it has only one of past_key and past_value");
    s->past_room = k->rank == 4 ? k->shape[2] : 0;
    const int64_t shape[] = {s->sequences, s->node->kv_heads, s->past_room, s->length};
    ORT_TRY(check_shape(at, "past_key", k, shape, 4));
    ORT_TRY(check_shape(at, "past_value", v, shape, 4));
    if (count_of(total) != 1 || !total->buffer.data || count_of(&s->in[SEQLENS_K]) != s->sequences)
        return refuse(at, ORT_INVALID_ARGUMENT,
                      "seqlens_k needs a value for each sequence, and total_sequence_length one");
    s->total = *(const int32_t *)total->buffer.data;
    s->room = nbf_max(s->total, s->past_room);
    return NULL;
}

/* It has no past, and its shorter sequences are padded on the right. */
static bool is_first_prompt(const step *s) { return s->tokens == s->total; }

static OrtStatus *count_keys(const site *at, step *s) {
    const int32_t *last = s->in[SEQLENS_K].buffer.data;
    for (int64_t i = 0; i < s->sequences; i++) {
        const int64_t keys = is_first_prompt(s) ? s->tokens : (int64_t)last[i] + 1;
        if (last[i] < 0 || last[i] >= s->room || keys < s->tokens ||
            keys - s->new_keys > s->past_room)
            return refuse(at, ORT_INVALID_ARGUMENT,
                          "seqlens_k[%" PRId64 "] = %" PRId32 " does not fit %" PRId64
                          " tokens, a past of %" PRId64 " and a total of %" PRId64,
                          i, last[i], s->tokens, s->past_room, s->total);
        s->keys[i] = (int32_t)keys;
    }
    return NULL;
}

static int64_t position_of(const step *s, int64_t sequence, int64_t token) {
    const int64_t *ids = s->in[POSITION_IDS].buffer.data;
    if (!ids) return s->keys[sequence] - s->tokens + token;
    if (!is_first_prompt(s)) return ids[sequence * s->tokens + token];
    return nbf_min(ids[0], INT32_MAX) + token;
}

static OrtStatus *read_angles(const site *at, step *s) {
    const operand *cos = &s->in[COS_CACHE], *sin = &s->in[SIN_CACHE], *ids = &s->in[POSITION_IDS];
    if (cos->rank != 2 || 2 * cos->shape[1] > s->length || !has_shape(sin, cos->shape, 2))
        return refuse(at, ORT_INVALID_ARGUMENT,
                      "cos_cache and sin_cache are not both [positions, at most %" PRId64 "]",
                      s->length / 2);
    if (ids->element && count_of(ids) < (is_first_prompt(s) ? 1 : s->sequences * s->tokens))
        return refuse(at, ORT_INVALID_ARGUMENT, "position_ids has too few values");
    s->angles = cos->shape[1];
    for (int64_t i = 0; i < s->sequences * s->tokens; i++) {
        const int64_t position = position_of(s, i / s->tokens, i % s->tokens);
        if (position < 0 || position >= cos->shape[0])
            return refuse(at, ORT_INVALID_ARGUMENT,
                          "position %" PRId64 " is not among cos_cache's %" PRId64, position,
                          cos->shape[0]);
    }
    return NULL;
}

/* Pair i is at i * stride and `apart` further on. */
NBF_INLINE void rotate_pairs(float *restrict out, const float *restrict x, const float *cos,
                             const float *sin, int64_t count, const int stride, int64_t apart) {
    for (int64_t i = 0; i < count; i++) {
        const float first = x[i * stride], second = x[i * stride + apart];
        out[i * stride] = first * cos[i] - second * sin[i];
        out[i * stride + apart] = second * cos[i] + first * sin[i];
    }
}

/* Values past the angles are only copied. */
static void rotate(const step *s, float *out, const float *head, int64_t position) {
    const int64_t angles = s->angles;
    memcpy(out + 2 * angles, head + 2 * angles, (size_t)(s->length - 2 * angles) * sizeof *out);
    if (!angles) return;
    const float *cos = (const float *)s->in[COS_CACHE].buffer.data + position * angles;
    const float *sin = (const float *)s->in[SIN_CACHE].buffer.data + position * angles;
    if (s->node->interleaved)
        rotate_pairs(out, head, cos, sin, angles, 2, 1);
    else
        rotate_pairs(out, head, cos, sin, angles, 1, angles);
}

static void add_tokens(void *job, size_t task) {
    const step *s = job;
    const int64_t heads = s->node->heads, kv_heads = s->node->kv_heads, length = s->length;
    const int64_t first = (int64_t)task * TOKENS_IN_TASK;
    for (int64_t i = first; i < nbf_min(first + TOKENS_IN_TASK, s->sequences * s->tokens); i++) {
        const int64_t sequence = i / s->tokens, token = i % s->tokens;
        const int64_t position = s->angles ? position_of(s, sequence, token) : 0;
        for (int64_t head = 0; s->angles && head < heads; head++)
            rotate(s, s->rotated_q + (i * heads + head) * length,
                   s->fresh[QUERY] + i * s->q_stride + head * length, position);
        const int64_t place = s->keys[sequence] - s->tokens + token;
        for (int64_t head = 0; s->new_keys && head < kv_heads; head++) {
            const int64_t to = ((sequence * kv_heads + head) * s->room + place) * length;
            const int64_t from = i * s->kv_stride + head * length;
            rotate(s, s->present[0] + to, s->fresh[KEY] + from, position);
            memcpy(s->present[1] + to, s->fresh[VALUE] + from, (size_t)length * sizeof(float));
        }
    }
}

/* One head of K or of V, unless the caller has bound the past and the present to one buffer. */
static void carry_over(void *job, size_t task) {
    const step *s = job;
    const int64_t head = (int64_t)task / 2, keys = s->keys[head / s->node->kv_heads];
    const float *past = s->in[PAST_KEY + task % 2].buffer.data;
    if (past == s->present[task % 2]) return;
    float *present = s->present[task % 2] + head * s->room * s->length;
    const size_t key_bytes = (size_t)s->length * sizeof *past;
    if (keys > s->new_keys)
        memcpy(present, past + head * s->past_room * s->length,
               (size_t)(keys - s->new_keys) * key_bytes);
    memset(present + keys * s->length, 0, (size_t)(s->room - keys) * key_bytes);
}

static OrtStatus *update_cache(run *now, step *s) {
    const int64_t shape[] = {s->sequences, s->node->kv_heads, s->room, s->length};
    for (size_t i = 0; i < 2; i++)
        ORT_TRY(make_output(now->at, now->context, 1 + i, shape, 4, (void **)&s->present[i]));
    const int64_t rows = s->sequences * s->tokens, values = nbf_product(shape, 4);
    const bool shared = s->in[PAST_KEY].buffer.data == s->present[0];
    if (values) ORT_TRY(for_each(now, carry_over, s, 2 * shape[0] * shape[1], shared ? 0 : values));
    return for_each(now, add_tokens, s, nbf_ceil_div(rows, TOKENS_IN_TASK), rows * s->q_stride);
}

static OrtStatus *add_bias_and_sinks(const site *at, const step *s, nbf_attention_args *args) {
    static const float zeros[MOST_HEADS];
    const operand *bias = &s->in[BIAS], *sinks = &s->in[HEAD_SINK];
    ORT_TRY(check_shape(at, "head_sink", sinks, SHAPE(args->heads)));
    args->sinks = sinks->element ? sinks->buffer.data : s->node->smooth ? zeros : NULL;
    if (!bias->element) return NULL;
    const int64_t *n = bias->shape;
    if (bias->rank != 4 || (n[0] != 1 && n[0] != s->sequences) ||
        (n[1] != 1 && n[1] != args->heads) || n[2] != s->tokens || n[3] < args->keys)
        return refuse(at, ORT_INVALID_ARGUMENT,
                      "attention_bias is not [batch or 1, heads or 1, %" PRId64 ", %" PRId64 "]",
                      s->tokens, args->keys);
    args->mask = (nbf_mask){.data = bias->buffer.data,
                            .sequences = n[0],
                            .heads = n[1],
                            .strides = {n[1] * n[2] * n[3], n[3], n[2] * n[3]}};
    return NULL;
}

static OrtStatus *take_step(run *now, step *s) {
    const attention *a = s->node;
    ORT_TRY(count_keys(now->at, s));
    if (a->rotates) ORT_TRY(read_angles(now->at, s));
    const int64_t width = a->heads * s->length, q_stride = s->angles ? width : s->q_stride;
    const nbf_strides cache = {a->kv_heads * s->room * s->length, s->length, s->room * s->length};
    nbf_attention_args args = {.size = sizeof args,
                               .sequences = s->sequences,
                               .tokens = s->tokens,
                               .heads = a->heads,
                               .kv_heads = a->kv_heads,
                               .key_length = s->length,
                               .q = s->angles ? s->rotated_q : s->fresh[QUERY],
                               .q_strides = {s->tokens * q_stride, q_stride, s->length},
                               .lengths = s->keys,
                               .causal = true,
                               .window = nbf_max(a->window, 0),
                               .scale = a->scale,
                               .soft_cap = a->soft_cap};
    for (int64_t i = 0; i < s->sequences; i++) args.keys = nbf_max(args.keys, s->keys[i]);
    ORT_TRY(add_bias_and_sinks(now->at, s, &args));
    ORT_TRY(
        make_output(now->at, now->context, 0, SHAPE(s->sequences, s->tokens, width), &args.out));
    ORT_TRY(update_cache(now, s));
    args.k = (nbf_cache){s->present[0], NBF_CACHE_F32, cache};
    args.v = (nbf_cache){s->present[1], NBF_CACHE_F32, cache};
    return s->sequences && s->tokens ? attend(now, args) : NULL;
}

static OrtStatus *run_attention(kernel *self, run *now) {
    step s = {.node = (const attention *)self};
    for (size_t i = 0; i < INPUTS; i++) ORT_TRY(read_input(&self->at, now->context, i, &s.in[i]));
    ORT_TRY(read_tokens(&self->at, &s));
    ORT_TRY(read_cache(&self->at, &s));
    s.keys = calloc((size_t)s.sequences + 1, sizeof *s.keys);
    s.rotated_q = malloc((s.node->rotates ? s.in[QUERY].buffer.bytes : 0) + 1);
    OrtStatus *status = s.keys && s.rotated_q ? take_step(now, &s) : no_memory(self->at.api);
    free(s.keys);
    free(s.rotated_q);
    return status;
}

const operation group_query_attention = {"GroupQueryAttention", sizeof(attention), load,
                                         run_attention};
