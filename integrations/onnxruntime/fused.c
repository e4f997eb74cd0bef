#include "integrations/onnxruntime/fused.h"

#include "integrations/onnxruntime/chain.h"
#include "integrations/onnxruntime/pace.h"

enum { A, B, C };

/* y = alpha * A * weights + beta * C. The runtime orders a fused node's inputs as it likes, and
 * drops the constants, so values go by their names until it is compiled. */
struct fused_product {
    OrtNodeComputeInfo base;
    site at;
    const nbf_weights *weights;
    nbf_precision precision;
    int64_t n;
    size_t rank; /* of the weight, as the product had it */
    bool is_gemm, turns_a;
    float alpha, beta;
    char *y_name, *a_name, *c_name; /* the last only if C is computed */
    size_t a_input, c_input;
    operand constant_c;
    fused_product *next;
};

static bool is_bias(const operand *c, int64_t n) {
    return !c->element || has_shape(c, SHAPE(n)) || has_shape(c, SHAPE(1, n));
}

static bool is_plain(const fused_product *self, const operand *c) {
    return self->alpha == 1 && (self->beta == 1 || !c->element) && is_bias(c, self->n);
}

static OrtStatus *scale_and_add(const fused_product *self, float *y, int64_t m, const operand *c) {
    const int64_t n = self->n, columns = c->rank ? c->shape[c->rank - 1] : 1;
    const int64_t rows = c->rank == 2 ? c->shape[0] : 1;
    if (c->rank > 2 || (rows != 1 && rows != m) || (columns != 1 && columns != n))
        return refuse(&self->at, ORT_INVALID_ARGUMENT,
                      "C does not broadcast to [%" PRId64 ", %" PRId64 "]", m, n);
    const float *terms = self->beta != 0 ? c->buffer.data : NULL;
    for (int64_t i = 0; i < m; i++, y += n) {
        for (int64_t j = 0; j < n; j++) y[j] *= self->alpha;
        for (int64_t j = 0; terms && j < n; j++)
            y[j] += self->beta * terms[(rows > 1 ? i * columns : 0) + (columns > 1 ? j : 0)];
    }
    return NULL;
}

static OrtStatus *multiply_rows(const fused_product *self, run *now, const operand *a) {
    operand computed;
    const operand *c = self->c_name ? &computed : &self->constant_c;
    if (self->c_name) ORT_TRY(read_input(&self->at, now->context, self->c_input, &computed));
    nbf_layer layer = {.size = sizeof layer, .weights = self->weights};
    nbf_matmul_args args = {.size = sizeof args, .precision = self->precision};
    ORT_TRY(aim_product(now, a, self->rank - (a->rank == 1), &layer, &args));
    const bool plain = is_plain(self, c);
    layer.bias = plain ? c->buffer.data : NULL;
    ORT_TRY(multiply(now, &layer, NULL, args));
    return plain ? NULL : scale_and_add(self, layer.y, args.m, c);
}

static OrtStatus *ORT_API_CALL compute(OrtNodeComputeInfo *base, void *state,
                                       OrtKernelContext *context) {
    (void)state;
    const fused_product *self = (const fused_product *)base;
    run now = {&self->at, context, NULL};
    operand a;
    ORT_TRY(read_input(&self->at, context, self->a_input, &a));
    if (self->is_gemm && a.rank != 2 && (a.rank != 1 || self->turns_a))
        return refuse(&self->at, ORT_INVALID_ARGUMENT, "A has rank %zu, not 2", a.rank);
    if (self->is_gemm && a.rank == 1) a = (operand){a.buffer, a.element, 2, {1, a.shape[0]}};
    if (!self->turns_a) return multiply_rows(self, &now, &a);
    const int64_t k = a.shape[0], m = a.shape[1];
    const float *columns = a.buffer.data;
    float *rows = malloc(a.buffer.bytes + 1);
    if (!rows) return no_memory(self->at.api);
    for (int64_t j = 0; j < k; j++)
        for (int64_t i = 0; i < m; i++) rows[i * k + j] = columns[j * m + i];
    a = (operand){{NBF_F32, rows, a.buffer.bytes}, a.element, 2, {m, k}};
    OrtStatus *status = multiply_rows(self, &now, &a);
    free(rows);
    return status;
}

static OrtStatus *ORT_API_CALL no_state(OrtNodeComputeInfo *self, OrtNodeComputeContext *context,
                                        void **state) {
    (void)self, (void)context;
    *state = NULL;
    return NULL;
}

static void ORT_API_CALL release_no_state(OrtNodeComputeInfo *self, void *state) {
    (void)self, (void)state;
}

/* The runtime takes one of these in mid-graph for the way to a QuantizeLinear, and does not fuse
 * the product before it. */
static bool is_clipped(const node *product) {
    node clip, next;
    return find_only_reader(product, &clip) &&
           (is_standard(&clip, "Relu") || is_standard(&clip, "Clip")) &&
           find_only_reader(&clip, &next);
}

/* Where the runtime would make a MatMulNBits of it, it gets that node's precision. */
static OrtStatus *choose_precision(fused_product *self, const node *product, const chain *way,
                                   const operand *c) {
    const session *owner = self->at.session;
    const bool fuses = way->runtime_folds && !self->turns_a && is_plain(self, c) && c->rank < 2 &&
                       !is_clipped(product);
    /* Releases before 1.26 fuse only some of those, and later ones differ over shared weights. */
    if (fuses && (owner->minor_version < 26 || way->shared) && !owner->has_precision)
        return refuse(&self->at, ORT_NOT_IMPLEMENTED,
                      "the runtime may or may not give it int8 activations, and nibfold.precision "
                      "is not set");
    const bool int8 = fuses && owner->fused_accuracy_level == 4;
    const nbf_precision own = int8 ? NBF_PRECISION_INT8 : NBF_PRECISION_F32;
    return pace_product(&self->at, &way->shape, own, fuses, &self->precision);
}

static OrtStatus *check_operands(const fused_product *self, const node *product, const operand *c) {
    operand a;
    node maker;
    ORT_TRY(input_type(product, A, &a));
    if (is_constant(product, A) ||
        (find_maker(product, A, &maker) && strcmp(maker.at.type, "DequantizeLinear") == 0))
        return refuse(&self->at, ORT_NOT_IMPLEMENTED, "its activations are constant or quantized");
    if (a.buffer.type == NBF_F32 ||
        (is_plain(self, c) && !self->turns_a && (!c->element || is_constant(product, C))))
        return NULL;
    return refuse(&self->at, ORT_NOT_IMPLEMENTED, "in f16, a Gemm may only add a constant bias");
}

static OrtStatus *copy_name(const site *at, const OrtValueInfo *value, char **out) {
    const char *name = NULL;
    ORT_TRY(at->api->GetValueInfoName(value, &name));
    *out = strdup(name);
    return *out ? NULL : no_memory(at->api);
}

static OrtStatus *keep_operands(fused_product *self, const node *product) {
    operand c;
    ORT_TRY(copy_name(&self->at, product->outputs[0], &self->y_name));
    ORT_TRY(copy_name(&self->at, product->inputs[A], &self->a_name));
    if (!has_input(product, C)) return NULL;
    if (!is_constant(product, C)) return copy_name(&self->at, product->inputs[C], &self->c_name);
    ORT_TRY(read_constant(product, C, &c));
    void *copy = malloc(c.buffer.bytes + 1);
    if (!copy) return no_memory(self->at.api);
    if (c.buffer.data) memcpy(copy, c.buffer.data, c.buffer.bytes);
    self->constant_c = c;
    self->constant_c.buffer.data = copy;
    return NULL;
}

static OrtStatus *load(fused_product *self, const node *product, const chain *way) {
    operand c;
    ORT_TRY(input_type(product, C, &c));
    ORT_TRY(check_operands(self, product, &c));
    ORT_TRY(choose_precision(self, product, way, &c));
    ORT_TRY(pack_chain(&self->at, way, &self->weights));
    return keep_operands(self, product);
}

OrtStatus *claim_product(const node *product, OrtEpGraphSupportInfo *claims, fused_product **list) {
    const bool is_gemm = is_standard(product, "Gemm");
    const OrtApi *api = product->at.api;
    chain way;
    if (!is_gemm && !is_standard(product, "MatMul")) return NULL;
    if (!find_chain(product, integer_attribute(product, "transB", 0) != 0, &way)) return NULL;
    way.how.any_layout = product->at.session->takes_all;
    fused_product *self = malloc(sizeof *self);
    if (!self) return no_memory(api);
    *self = (fused_product){.base = {NEEDED_API, no_state, compute, release_no_state},
                            .at = product->at,
                            .n = way.shape.n,
                            .rank = way.rank,
                            .is_gemm = is_gemm,
                            .turns_a = integer_attribute(product, "transA", 0) != 0,
                            .alpha = float_attribute(product, "alpha", 1),
                            .beta = float_attribute(product, "beta", 1),
                            .next = *list};
    self->at.type = is_gemm ? "Gemm" : "MatMul"; /* the graph's own text goes with the graph */
    *list = self;
    ORT_TRY(load(self, product, &way));
    const OrtNodeFusionOptions options = {NEEDED_API, .drop_constant_initializers = true};
    return api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(claims, way.nodes, way.length,
                                                              &options);
}

static bool is_named(const OrtApi *api, const OrtValueInfo *value, const char *wanted) {
    const char *name = NULL;
    return wanted && is_ok(api, api->GetValueInfoName(value, &name)) && strcmp(name, wanted) == 0;
}

/* A graph is compiled before the next is claimed, so the latest product of a name is the one. */
OrtStatus *compile_product(fused_product *list, const node *fused, OrtNodeComputeInfo **out) {
    const OrtApi *api = fused->at.api;
    while (list && !is_named(api, fused->outputs[0], list->y_name)) list = list->next;
    if (!list) return refuse(&fused->at, ORT_FAIL, "it was not claimed");
    for (size_t i = 0; i < fused->input_count; i++) {
        if (is_named(api, fused->inputs[i], list->a_name)) list->a_input = i;
        if (is_named(api, fused->inputs[i], list->c_name)) list->c_input = i;
    }
    *out = &list->base;
    return NULL;
}

void release_products(fused_product *list) {
    for (fused_product *next = NULL; list; list = next) {
        next = list->next;
        free(list->y_name);
        free(list->a_name);
        free(list->c_name);
        free((void *)list->constant_c.buffer.data);
        free(list);
    }
}
