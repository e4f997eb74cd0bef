/* Checks what a caller gives, and fills in the defaults. */
#include "kernels/attention/job.h"
#include "layout/elements.h"

#include <math.h>

static nbf_status settle_shape(nbf_attention_args *a, nbf_error *error) {
    NBF_TRY(nbf_settle_count(&a->sequences, 1, 1, INT32_MAX, "sequences", error));
    NBF_TRY(nbf_settle_count(&a->tokens, 0, 0, INT32_MAX, "tokens", error));
    NBF_TRY(nbf_settle_count(&a->keys, 0, 0, INT32_MAX, "keys", error));
    NBF_TRY(nbf_settle_count(&a->heads, 0, 1, INT32_MAX, "heads", error));
    NBF_TRY(nbf_settle_part(&a->kv_heads, a->heads, a->heads, "kv_heads", error));
    NBF_TRY(nbf_settle_count(&a->key_length, 0, 1, NBF_MAX_HEAD_LENGTH, "key_length", error));
    NBF_TRY(nbf_settle_count(&a->value_length, a->key_length, 1, NBF_MAX_HEAD_LENGTH,
                             "value_length", error));
    NBF_TRY(nbf_settle_count(&a->window, INT64_MAX / 2, 1, INT64_MAX, "window", error));
    a->window = nbf_min(a->window, a->keys + a->tokens + 1);
    if (!a->rows) a->cache_tokens = a->keys;
    return nbf_settle_count(&a->cache_tokens, 0, 0, INT32_MAX, "cache_tokens", error);
}

static nbf_status settle_floats(const nbf_attention_args *a, nbf_type *type, nbf_strides *s,
                                int64_t length, const char *name, nbf_error *error) {
    if (!*type) *type = NBF_F32;
    if (!nbf_is_float(*type))
        return NBF_FAIL(error, NBF_INVALID, "%s_type %d is not f32, f16 or bf16", name, (int)*type);
    const nbf_axis axes[] = {
        {&s->head, a->heads}, {&s->token, a->tokens}, {&s->sequence, a->sequences}};
    return nbf_settle_axes(axes, length, 1, name, error);
}

/* Threads would race for a place that two rows share. */
static nbf_status check_apart(const nbf_attention_args *a, nbf_error *error) {
    const int64_t strides[] = {a->out_strides.head, a->out_strides.token, a->out_strides.sequence};
    const int64_t lengths[] = {a->heads, a->tokens, a->sequences};
    for (int i = 0; i < 3 && a->tokens; i++) {
        int64_t inner = a->value_length;
        for (int j = 0; j < 3; j++)
            if (j != i && strides[j] <= strides[i]) inner += strides[j] * (lengths[j] - 1);
        if (lengths[i] > 1 && strides[i] < inner)
            return NBF_FAIL(error, NBF_INVALID, "out's rows overlap at a stride of %" PRId64,
                            strides[i]);
    }
    return NBF_OK;
}

static nbf_status settle_cache(const nbf_attention_args *a, nbf_cache *c, int64_t length,
                               const char *name, nbf_error *error) {
    if (!nbf_block_bytes(c->type))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "%s's type %d is not an nbf_cache_type", name,
                        (int)c->type);
    const int64_t unit = nbf_is_quantized_cache(c->type) ? NBF_CACHE_BLOCK : 1;
    if (length % unit)
        return NBF_FAIL(error, NBF_INVALID, "%s's heads of %" PRId64 " are not whole blocks of 32",
                        name, length);
    nbf_strides *s = &c->strides;
    const nbf_axis axes[] = {{&s->head, a->kv_heads},
                             {&s->token, a->cache_tokens},
                             {&s->sequence, a->rows ? 1 : a->sequences}};
    NBF_TRY(nbf_settle_axes(axes, length, unit, name, error));
    if (a->rows) s->sequence = 0;
    return NBF_OK;
}

static nbf_status settle_mask(const nbf_attention_args *a, nbf_mask *m, nbf_error *error) {
    if (!m->type) m->type = NBF_F32;
    if (!nbf_is_float(m->type) && m->type != NBF_U8)
        return NBF_FAIL(error, NBF_INVALID, "the mask's type %d is not f32, f16, bf16 or u8",
                        (int)m->type);
    NBF_TRY(nbf_settle_part(&m->sequences, 1, a->sequences, "mask.sequences", error));
    NBF_TRY(nbf_settle_part(&m->heads, 1, a->heads, "mask.heads", error));
    NBF_TRY(nbf_settle_part(&m->tokens, nbf_max(1, a->tokens), a->tokens, "mask.tokens", error));
    nbf_strides *s = &m->strides;
    const nbf_axis axes[] = {
        {&s->token, m->tokens}, {&s->head, m->heads}, {&s->sequence, m->sequences}};
    return m->data ? nbf_settle_axes(axes, a->keys, 1, "the mask", error) : NBF_OK;
}

nbf_status nbf_read_attention(const nbf_attention_args *args, nbf_attention_job *job,
                              nbf_error *error) {
    nbf_attention_args *a = &job->args;
    NBF_TRY(NBF_READ_TAGGED(a, args, "args", error));
    NBF_TRY(settle_shape(a, error));
    NBF_TRY(settle_floats(a, &a->q_type, &a->q_strides, a->key_length, "q", error));
    NBF_TRY(settle_floats(a, &a->out_type, &a->out_strides, a->value_length, "out", error));
    NBF_TRY(check_apart(a, error));
    NBF_TRY(settle_cache(a, &a->k, a->key_length, "k", error));
    NBF_TRY(settle_cache(a, &a->v, a->value_length, "v", error));
    NBF_TRY(settle_mask(a, &a->mask, error));
    if (!isfinite(a->scale) || !isfinite(a->soft_cap) || a->soft_cap < 0)
        return NBF_FAIL(error, NBF_INVALID,
                        "scale %g and soft_cap %g must be finite, and the second not negative",
                        (double)a->scale, (double)a->soft_cap);
    if (!nbf_precision_name(a->precision))
        return NBF_FAIL(error, NBF_INVALID, "%d is not a precision", (int)a->precision);
    if (a->threads < 0) return NBF_FAIL(error, NBF_INVALID, "threads %d is negative", a->threads);
    return NBF_OK;
}

static nbf_status check_range(const int32_t *values, int64_t count, int64_t least, int64_t most,
                              const char *name, nbf_error *error) {
    for (int64_t i = 0; values && i < count; i++) {
        const int32_t value = (int32_t)nbf_get_bits(values, i, 32);
        if (value < least || value > most)
            return NBF_FAIL(error, NBF_INVALID, "%s[%" PRId64 "] is %d, and %s %" PRId64, name, i,
                            value, value < least ? "must be at least" : "can be at most",
                            value < least ? least : most);
    }
    return NBF_OK;
}

nbf_status nbf_check_attention_buffers(const nbf_attention_args *a, nbf_error *error) {
    NBF_TRY(nbf_require(a->q, "q", error));
    NBF_TRY(nbf_require(a->out, "out", error));
    if (a->keys && a->cache_tokens) {
        NBF_TRY(nbf_require(a->k.data, "k.data", error));
        NBF_TRY(nbf_require(a->v.data, "v.data", error));
    }
    NBF_TRY(check_range(a->lengths, a->sequences, 0, a->keys, "lengths", error));
    return check_range(a->rows, a->sequences * a->keys, INT32_MIN, a->cache_tokens - 1, "rows",
                       error);
}
