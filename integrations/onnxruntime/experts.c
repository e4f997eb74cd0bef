/* QMoE in f32, with integer weights and a fused SwiGLU: route, multiply, gate, multiply and sum. */
#include "integrations/onnxruntime/operation.h"
#include "integrations/onnxruntime/pace.h"

#include <math.h>

enum { INPUT, ROUTER_PROBS, FC1_WEIGHTS, FC1_ZERO_POINTS = 11 };

/* A layer's inputs, from its weights on. */
enum { WEIGHTS, SCALES, BIAS, LAYER_INPUTS };

/* A prompt goes through in pieces, so that what lies between the layers stays small. */
enum { MOST_CHOICES_AT_ONCE = 8192 };

typedef struct mixture {
    kernel base;
    int64_t experts, choices, hidden, inner;
    float alpha, beta, limit;
    nbf_precision precision;
} mixture;

/* Some tokens of one run. */
typedef struct piece {
    const mixture *node;
    const float *logits; /* [tokens, experts] */
    int32_t *ids;        /* this and the next are [tokens, choices] */
    float *shares;
    float *inner; /* [tokens, choices, 2 * inner] */
} piece;

static OrtStatus *check_form(const node *from) {
    static const char *const known[] = {"k",
                                        "expert_weight_bits",
                                        "block_size",
                                        "quant_type",
                                        "weights_prepacked",
                                        "accuracy_level",
                                        "normalize_routing_weights",
                                        "use_sparse_mixer",
                                        "activation_type",
                                        "activation_alpha",
                                        "activation_beta",
                                        "swiglu_fusion",
                                        "swiglu_limit",
                                        "swiglu_limit_after_activation"};
    operand input;
    ORT_TRY(check_attribute_names(from, known, NBF_COUNT(known)));
    ORT_TRY(input_type(from, INPUT, &input));
    bool plain = input.buffer.type == NBF_F32 && text_attribute_is(from, "quant_type", "int") &&
                 text_attribute_is(from, "activation_type", "swiglu") &&
                 integer_attribute(from, "swiglu_fusion", 0) == 1 &&
                 !integer_attribute(from, "swiglu_limit_after_activation", 0) &&
                 !integer_attribute(from, "use_sparse_mixer", 0) &&
                 integer_attribute(from, "normalize_routing_weights", 0) == 1 &&
                 integer_attribute(from, "weights_prepacked", 0) <= 0;
    for (size_t i = FC1_WEIGHTS + 2 * LAYER_INPUTS; i < from->input_count; i++)
        plain &= !has_input(from, i) || i == FC1_ZERO_POINTS || i == FC1_ZERO_POINTS + 1;
    if (plain) return NULL;
    return refuse(&from->at, ORT_NOT_IMPLEMENTED,
                  "it is not f32 with integer weights, normalized routing and interleaved SwiGLU");
}

/* A layer has n by k weights for each expert, and they are packed as one stack. */
static OrtStatus *load_layer(mixture *m, const node *from, size_t layer, int64_t n, int64_t k) {
    const site *at = &from->at;
    const size_t first = FC1_WEIGHTS + layer * LAYER_INPUTS, zeros_at = FC1_ZERO_POINTS + layer;
    const int64_t bits = integer_attribute(from, "expert_weight_bits", 4);
    const int64_t block = integer_attribute(from, "block_size", 0);
    if ((bits != 4 && bits != 8) || block < 0 || block % 16 || block & (block - 1) ||
        k % (block ? block : 16))
        return refuse(at, ORT_NOT_IMPLEMENTED, "it has %" PRId64 " bits in blocks of %" PRId64,
                      bits, block);
    operand codes, scales, zeros;
    ORT_TRY(input_type(from, first + WEIGHTS, &codes));
    ORT_TRY(input_type(from, first + SCALES, &scales));
    ORT_TRY(input_type(from, zeros_at, &zeros));
    if (codes.buffer.type != NBF_U8 || scales.buffer.type != NBF_F32 || (zeros.element && !block))
        return refuse(at, ORT_NOT_IMPLEMENTED, "its weights have other types or zero points");
    const int64_t blocks = block ? k / block : 1, grid[] = {m->experts, n, blocks};
    ORT_TRY(check_shape(at, "a weight", &codes, SHAPE(m->experts, n, k * bits / 8)));
    ORT_TRY(check_shape(at, "a scale", &scales, grid, block ? 3 : 2));
    ORT_TRY(check_shape(at, "a zero point", &zeros,
                        SHAPE(m->experts, n, nbf_ceil_div(blocks * bits, 8))));
    weight *w = &m->base.weights[layer];
    w->shape = (weight_shape){m->experts * n, k, bits, block};
    w->inputs[PART_CODES] = first + WEIGHTS;
    w->inputs[PART_SCALES] = first + SCALES;
    w->inputs[PART_ZERO_POINTS] = zeros.element ? zeros_at : 0;
    /* The runtime has int8 activations only for blocks, and in 1.32 nothing else for 8 bits. */
    const bool int8 = block && (integer_attribute(from, "accuracy_level", 0) == 4 ||
                                (bits == 8 && at->session->minor_version >= 32));
    const nbf_precision own = int8 ? NBF_PRECISION_INT8 : NBF_PRECISION_F32;
    return pace_product(at, &(weight_shape){n, k, bits, block}, own, true, &m->precision);
}

static OrtStatus *load(kernel *self, const node *from) {
    mixture *m = (mixture *)self;
    operand up, down;
    if (!from->info) ORT_TRY(check_form(from));
    ORT_TRY(input_type(from, FC1_WEIGHTS, &up));
    ORT_TRY(input_type(from, FC1_WEIGHTS + LAYER_INPUTS, &down));
    m->choices = integer_attribute(from, "k", 1);
    if (up.rank != 3 || down.rank != 3 || count_of(&up) < 2 || count_of(&down) < 1 ||
        m->choices < 1 || m->choices > nbf_min(up.shape[0], MOST_CHOICES_AT_ONCE))
        return refuse(&self->at, ORT_NOT_IMPLEMENTED, "its weights are not stacks of k or more");
    m->experts = up.shape[0];
    m->inner = up.shape[1] / 2;
    m->hidden = down.shape[1];
    m->alpha = float_attribute(from, "activation_alpha", 1);
    m->beta = float_attribute(from, "activation_beta", 0);
    m->limit = float_attribute(from, "swiglu_limit", INFINITY);
    ORT_TRY(load_layer(m, from, 0, 2 * m->inner, m->hidden));
    return load_layer(m, from, 1, m->hidden, m->inner);
}

/* The softmax of a token's highest logits. As in the runtime, the later expert wins a tie. */
static void route(void *job, size_t token) {
    const piece *p = job;
    const int64_t experts = p->node->experts, choices = p->node->choices;
    const float *logits = p->logits + (int64_t)token * experts;
    int32_t *ids = p->ids + (int64_t)token * choices;
    float *shares = p->shares + (int64_t)token * choices, sum = 0;
    for (int32_t expert = 0; expert < experts; expert++) {
        int64_t place = nbf_min(expert, choices);
        for (; place > 0 && logits[expert] >= logits[ids[place - 1]]; place--)
            if (place < choices) ids[place] = ids[place - 1];
        if (place < choices) ids[place] = expert;
    }
    for (int64_t i = 0; i < choices; i++) sum += shares[i] = expf(logits[ids[i]] - logits[ids[0]]);
    for (int64_t i = 0; i < choices; i++) shares[i] /= sum;
}

/* A row has each gate before its linear value, and gets the results in its first half. */
static void gate(void *job, size_t row) {
    const piece *p = job;
    const mixture *m = p->node;
    const float alpha = m->alpha, beta = m->beta, limit = m->limit;
    float *values = p->inner + (int64_t)row * 2 * m->inner;
    for (int64_t i = 0; i < m->inner; i++) {
        const float g = values[2 * i] > limit ? limit : values[2 * i], x = values[2 * i + 1];
        const float linear = x > limit ? limit : x < -limit ? -limit : x;
        values[i] = g / (1 + expf(-alpha * g)) * (linear + beta);
    }
}

static OrtStatus *run_piece(run *now, piece *p, const nbf_layer layers[2], const float *x,
                            int64_t tokens) {
    enum { EXP_COST = 8 }; /* in values copied */
    const mixture *m = p->node;
    const int64_t rows = tokens * m->choices;
    nbf_matmul_args args = {.size = sizeof args, .m = tokens, .x = x, .precision = m->precision};
    nbf_routing routing = {
        .size = sizeof routing, .experts = m->experts, .choices = m->choices, .ids = p->ids};
    ORT_TRY(for_each(now, route, p, tokens, tokens * m->experts));
    ORT_TRY(multiply(now, &layers[0], &routing, args));
    ORT_TRY(for_each(now, gate, p, rows, rows * m->inner * EXP_COST));
    args.x = p->inner;
    args.x_stride = 2 * m->inner;
    routing.x_per_choice = true;
    routing.weights = p->shares;
    return multiply(now, &layers[1], &routing, args);
}

static OrtStatus *run_pieces(run *now, const mixture *m, nbf_layer layers[2], const operand *x,
                             const operand *logits) {
    float *y = NULL;
    ORT_TRY(make_output(now->at, now->context, 0, x->shape, x->rank, (void **)&y));
    const int64_t tokens = count_of(x) / m->hidden;
    const int64_t most = nbf_min(tokens, MOST_CHOICES_AT_ONCE / m->choices),
                  rows = most * m->choices;
    piece p = {.node = m, .inner = malloc((size_t)(rows * (2 * m->inner + 2) + 1) * sizeof(float))};
    if (!p.inner) return no_memory(now->at->api);
    p.shares = p.inner + rows * 2 * m->inner;
    p.ids = (int32_t *)(p.shares + rows);
    layers[0].y = p.inner;
    OrtStatus *status = NULL;
    for (int64_t first = 0; first < tokens && !status; first += most) {
        p.logits = (const float *)logits->buffer.data + first * m->experts;
        layers[1].y = y + first * m->hidden;
        status = run_piece(now, &p, layers, (const float *)x->buffer.data + first * m->hidden,
                           nbf_min(most, tokens - first));
    }
    free(p.inner);
    return status;
}

static OrtStatus *run_mixture(kernel *self, run *now) {
    const mixture *m = (const mixture *)self;
    const site *at = &self->at;
    operand x, logits, bias;
    nbf_layer layers[2] = {NBF_INIT(nbf_layer), NBF_INIT(nbf_layer)};
    ORT_TRY(read_input(at, now->context, INPUT, &x));
    ORT_TRY(read_input(at, now->context, ROUTER_PROBS, &logits));
    if (x.rank < 2 || x.shape[x.rank - 1] != m->hidden)
        return refuse(at, ORT_INVALID_ARGUMENT, "input is not [tokens, %" PRId64 "]", m->hidden);
    ORT_TRY(check_shape(at, "router_probs", &logits, SHAPE(count_of(&x) / m->hidden, m->experts)));
    for (size_t i = 0; i < 2; i++) {
        ORT_TRY(read_input(at, now->context, FC1_WEIGHTS + i * LAYER_INPUTS + BIAS, &bias));
        ORT_TRY(check_shape(at, "a bias", &bias, SHAPE(m->experts, i ? m->hidden : 2 * m->inner)));
        ORT_TRY(packed_weights(now, &self->weights[i], &layers[i].weights));
        layers[i].bias = bias.buffer.data;
    }
    return run_pieces(now, m, layers, &x, &logits);
}

const operation qmoe = {"QMoE", sizeof(mixture), load, run_mixture};
