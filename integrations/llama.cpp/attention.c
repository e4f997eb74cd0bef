#include "integrations/llama.cpp/attention.h"

#include "integrations/llama.cpp/report.h"
#include "integrations/llama.cpp/types.h"

#include <math.h>

enum { Q, K, V, MASK, SINKS, ROWS }; /* the sources; ggml 0.9 leaves the last NULL */
enum { SCALE, MOST_BIAS, SOFT_CAP, PARAMETERS = 5 }; /* the other two are hints */
enum { TOKEN_AXIS = 1, HEAD_AXIS, SEQUENCE_AXIS };   /* of the first four sources */
enum { MOST_HEADS = 1024 };

static nbf_strides strides_of(const ggml_tensor *t) {
    return (nbf_strides){stride_in_values(t, SEQUENCE_AXIS), stride_in_values(t, TOKEN_AXIS),
                         stride_in_values(t, HEAD_AXIS)};
}

static nbf_cache cache_of(const ggml_tensor *t) {
    return (nbf_cache){t->data, (nbf_cache_type)t->type, strides_of(t)};
}

static nbf_attention_args args_of(const ggml_tensor *node) {
    ggml_tensor *const *source = node->src;
    const ggml_tensor *q = source[Q], *k = source[K], *mask = source[MASK], *rows = source[ROWS];
    nbf_attention_args a = {.size = sizeof a,
                            .sequences = q->ne[SEQUENCE_AXIS],
                            .tokens = q->ne[TOKEN_AXIS],
                            .keys = rows ? rows->ne[0] : k->ne[TOKEN_AXIS],
                            .heads = q->ne[HEAD_AXIS],
                            .kv_heads = k->ne[HEAD_AXIS],
                            .key_length = k->ne[0],
                            .value_length = source[V]->ne[0],
                            .q = q->data,
                            .out = node->data,
                            .q_strides = strides_of(q),
                            .k = cache_of(k),
                            .v = cache_of(source[V]),
                            .rows = rows ? rows->data : NULL,
                            .cache_tokens = k->ne[TOKEN_AXIS],
                            .scale = float_parameter(node, SCALE),
                            .soft_cap = float_parameter(node, SOFT_CAP),
                            .sinks = source[SINKS] ? source[SINKS]->data : NULL,
                            .precision = chosen.precision,
                            .isa = chosen.isa,
                            .threads = 1};
    if (mask)
        a.mask = (nbf_mask){.data = mask->data,
                            .type = NBF_F16,
                            .sequences = mask->ne[SEQUENCE_AXIS],
                            .heads = mask->ne[HEAD_AXIS],
                            .strides = strides_of(mask)};
    return a;
}

static bool is_plain(const ggml_tensor *t, enum ggml_type type) {
    return !t || (t->type == type && ggml_is_contiguous(t));
}

/* A later ggml may give the op a source or a parameter that changes its meaning. */
static bool has_known_sources(const ggml_tensor *node) {
    ggml_tensor *const *source = node->src;
    if (has_parameters_from(node, PARAMETERS)) return false;
    for (int i = ROWS + 1; i < GGML_MAX_SRC; i++)
        if (source[i]) return false;
    for (int axis = TOKEN_AXIS; axis <= SEQUENCE_AXIS; axis++)
        if (source[K]->ne[axis] != source[V]->ne[axis]) return false;
    for (int i = Q; i <= V; i++)
        if (source[i]->nb[0] != ggml_type_size(source[i]->type)) return false;
    return source[Q]->type == GGML_TYPE_F32 && is_known(source[K]->type) &&
           is_known(source[V]->type) && is_plain(node, GGML_TYPE_F32) &&
           is_plain(source[MASK], GGML_TYPE_F16) && is_plain(source[SINKS], GGML_TYPE_F32) &&
           is_plain(source[ROWS], GGML_TYPE_I32);
}

bool takes_attention(const ggml_tensor *node) {
    if (node->op != ggml.attention) return false;
    const nbf_attention_args a = args_of(node);
    const ggml_tensor *mask = node->src[MASK];
    nbf_attention_plan plan = NBF_INIT(nbf_attention_plan);
    const bool taken = has_known_sources(node) && a.scale != 0 && a.heads <= MOST_HEADS &&
                       (a.rows || node->src[K]->ne[SEQUENCE_AXIS] == a.sequences) &&
                       (!mask || (mask->ne[0] >= a.keys && mask->ne[TOKEN_AXIS] >= a.tokens)) &&
                       nbf_attention_query(&a, &plan, NULL) == NBF_OK;
    note_op(node, taken ? plan.kernel : NULL);
    return taken;
}

/* A geometric series over the largest power of two of the heads, and for the rest, the terms that
 * lie between its first ones. */
static void find_slopes(float *slopes, int heads, float most_bias) {
    int whole = 1;
    while (2 * whole <= heads) whole *= 2;
    for (int head = 0; head < heads; head++) {
        const float term = head < whole ? (float)head + 1 : (float)(head - whole) + 0.5f;
        slopes[head] = exp2f(-most_bias * term / (float)whole);
    }
}

nbf_status compute_attention(ggml_tensor *const *nodes, workshop *shop, nbf_error *error) {
    const ggml_tensor *node = *nodes;
    nbf_attention_args a = args_of(node);
    nbf_attention_plan plan = NBF_INIT(nbf_attention_plan);
    float slopes[MOST_HEADS];
    if (float_parameter(node, MOST_BIAS) > 0) {
        find_slopes(slopes, (int)a.heads, float_parameter(node, MOST_BIAS));
        a.mask.factors = slopes;
    }
    a.threads = shop->threads;
    a.parallel_for = nbf_crew_run;
    a.pool = &shop->crew;
    NBF_TRY(nbf_attention_query(&a, &plan, error));
    NBF_TRY(make_room(shop, plan.workspace_bytes, error));
    a.workspace = shop->workspace;
    a.workspace_bytes = shop->workspace_bytes;
    return nbf_attention(&a, error);
}
