#include "integrations/llama.cpp/delta.h"

#include "integrations/llama.cpp/report.h"
#include "integrations/llama.cpp/types.h"

enum { Q, K, V, DECAY, RATE, STATE, SOURCES };
enum { HEAD_AXIS = 1, TOKEN_AXIS, SEQUENCE_AXIS };

static nbf_strides strides_of(const ggml_tensor *t) {
    return (nbf_strides){stride_in_values(t, SEQUENCE_AXIS), stride_in_values(t, TOKEN_AXIS),
                         stride_in_values(t, HEAD_AXIS)};
}

static bool has_known_sources(const ggml_tensor *node) {
    ggml_tensor *const *source = node->src;
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        if (!source[i] != (i >= SOURCES)) return false;
        if (!source[i]) continue;
        const nbf_strides s = strides_of(source[i]);
        if (source[i]->type != GGML_TYPE_F32 || s.sequence < 0 || s.token < 0 || s.head < 0 ||
            !(i > V ? ggml_is_contiguous : ggml_is_contiguous_rows)(source[i]))
            return false;
    }
    return ggml_are_same_shape(source[Q], source[K]) && source[K]->ne[0] == source[V]->ne[0] &&
           source[K]->ne[SEQUENCE_AXIS] == source[V]->ne[SEQUENCE_AXIS] &&
           source[V]->ne[HEAD_AXIS] % source[K]->ne[HEAD_AXIS] == 0;
}

/* Its parameter is how many of the last states to keep. A ggml from before it had one may lay out
 * its heads or its state in another way. */
bool takes_delta_net(const ggml_tensor *node) {
    if (node->op != ggml.delta_net) return false;
    const ggml_tensor *v = node->src[V];
    const bool taken = node->op_params[0] == 1 && !has_parameters_from(node, 1) &&
                       has_known_sources(node) && v->ne[0] % 32 == 0 &&
                       v->ne[0] <= NBF_MAX_DELTA_LENGTH &&
                       ggml_nelements(node) == ggml_nelements(v) + ggml_nelements(node->src[STATE]);
    note_op(node, taken ? "nbf_delta_rule" : NULL);
    return taken;
}

/* The node holds the results, and then the new state. */
nbf_status compute_delta_net(ggml_tensor *const *nodes, workshop *shop, nbf_error *error) {
    ggml_tensor *const *source = nodes[0]->src;
    const ggml_tensor *v = source[V];
    const nbf_delta_args args = {.size = sizeof args,
                                 .sequences = v->ne[SEQUENCE_AXIS],
                                 .tokens = v->ne[TOKEN_AXIS],
                                 .heads = v->ne[HEAD_AXIS],
                                 .key_heads = source[K]->ne[HEAD_AXIS],
                                 .length = v->ne[0],
                                 .q = source[Q]->data,
                                 .k = source[K]->data,
                                 .v = v->data,
                                 .q_strides = strides_of(source[Q]),
                                 .k_strides = strides_of(source[K]),
                                 .v_strides = strides_of(v),
                                 .decay = source[DECAY]->data,
                                 .rate = source[RATE]->data,
                                 .per_column = source[DECAY]->ne[0] > 1,
                                 .state = source[STATE]->data,
                                 .new_state = (float *)nodes[0]->data + ggml_nelements(v),
                                 .out = nodes[0]->data,
                                 .isa = chosen.isa,
                                 .threads = shop->threads,
                                 .parallel_for = nbf_crew_run,
                                 .pool = &shop->crew};
    return nbf_delta_rule(&args, error);
}
