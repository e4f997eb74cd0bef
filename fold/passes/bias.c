/* What the two bias passes share: finding an add or sub of a constant, and making it a linear. */
#include "fold/passes/pass.h"

bool nbf_next_bias_use(const nbf_graph *g, nbf_node_kind kind, bias_use *use) {
    for (node *n = use->sum ? use->sum->next : g->first; n; n = n->next) {
        if ((n->kind != NBF_NODE_ADD && n->kind != NBF_NODE_SUB) || !nbf_is_live(n)) continue;
        const size_t side = nbf_operand(g, n, 0)->kind == kind ? 0 : 1;
        *use = (bias_use){.sum = n,
                          .product = nbf_operand(g, n, side),
                          .constant = nbf_operand(g, n, 1 - side),
                          .negate_product = n->kind == NBF_NODE_SUB && side == 1,
                          .negate_constant = n->kind == NBF_NODE_SUB && side == 0};
        if (use->product->kind == kind && use->constant->kind == NBF_NODE_CONSTANT) return true;
    }
    return false;
}

nbf_status nbf_check_bias_use(pass *p, const bias_use *use, bool *fits) {
    const nbf_dims *bias = &use->constant->dims, *product = &use->product->dims;
    const int64_t n = nbf_length_from_end(product, 1);
    *fits = false;
    if (!nbf_is_private(use->product))
        return NBF_DECLINE(p, use->sum, "the product %s is %s", use->product->name,
                           nbf_exposure(use->product));
    if (bias->rank > product->rank)
        return NBF_DECLINE(p, use->sum, "the constant %s would raise the rank of the product %s",
                           NBF_SHAPE_TEXT(bias), NBF_SHAPE_TEXT(product));
    if (bias->rank == 0 || nbf_length_from_end(bias, 1) != n || nbf_dims_count(bias) != n)
        return NBF_DECLINE(p, use->sum, "the constant %s is not one value for each of %s features",
                           NBF_SHAPE_TEXT(bias), nbf_format_length(n).text);
    *fits = true;
    return NBF_OK;
}

/* What a bias use inserts is named after its sum, and goes just before it. */
typedef struct part_name {
    char text[320];
} part_name;

static part_name name_of(const bias_use *use, const char *part) {
    part_name name;
    snprintf(name.text, sizeof name.text, "%.300s.%s", use->sum->name, part);
    return name;
}

static nbf_status transpose_x(pass *p, const bias_use *use, node **x) {
    const nbf_shape_op swap = nbf_swap_of_last_axes((*x)->dims.rank);
    part_name name = name_of(use, "x");
    node draft = {
        .kind = NBF_NODE_SHAPE_OP, .name = name.text, .operands = &(*x)->value, .operand_count = 1};
    NBF_TRY(nbf_resolve_shape_op(&swap, &(*x)->dims, &draft.op, &draft.dims, p->error));
    return nbf_insert_node(p->graph, &draft, use->sum, x, p->error);
}

static nbf_status rewrite_weight(pass *p, const bias_use *use, bool transpose, node **weight) {
    const nbf_shape_op swap = nbf_swap_of_last_axes(2);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    NBF_TRY(
        nbf_fold_constant(*weight, &swap, transpose ? 1 : 0, use->negate_product, &t, p->error));
    return nbf_insert_constant(p, name_of(use, "weight").text, &t, use->sum, weight);
}

/* A linear's weight is negated once, however many linears share it or follow one another. A pass
 * goes through the graph in order, so the negation lies before every sum that is still to come. */
static nbf_status take_opposite(pass *p, const bias_use *use, node **weight) {
    node *original = *weight;
    if (!original->opposite) {
        NBF_TRY(rewrite_weight(p, use, false, weight));
        original->opposite = *weight;
        (*weight)->opposite = original;
    }
    *weight = original->opposite;
    return NBF_OK;
}

/* `values` has room for 2n floats. */
static nbf_status sum_biases(const bias_use *use, const node *old, float *values, int64_t n,
                             nbf_error *error) {
    const size_t bytes = (size_t)n * sizeof *values;
    NBF_TRY(nbf_dequantize(use->constant->tensor, NBF_F32, values, bytes, error));
    if (old) NBF_TRY(nbf_dequantize(old->tensor, NBF_F32, values + n, bytes, error));
    for (int64_t i = 0; i < n; i++) {
        if (use->negate_constant) values[i] = -values[i];
        if (old) values[i] += use->negate_product ? -values[n + i] : values[n + i];
    }
    return NBF_OK;
}

static nbf_status rewrite_bias(pass *p, const bias_use *use, node **bias) {
    if (!*bias && !use->negate_constant && use->constant->dims.rank == 1) {
        *bias = use->constant;
        return NBF_OK;
    }
    const int64_t n = nbf_dims_count(&use->constant->dims);
    nbf_tensor t = {.size = sizeof t,
                    .type = NBF_F32,
                    .rank = 1,
                    .shape = {n},
                    .bytes = nbf_stream_bytes(NBF_F32, n)};
    void *values = NULL;
    NBF_TRY(nbf_tensor_allocate(&t, 2 * t.bytes, &values, p->error));
    t.data = values;
    const nbf_status status = sum_biases(use, *bias, values, n, p->error);
    if (status == NBF_OK)
        return nbf_insert_constant(p, name_of(use, "bias").text, &t, use->sum, bias);
    nbf_tensor_release(&t);
    return status;
}

nbf_status nbf_make_linear(pass *p, const bias_use *use, linear_parts parts) {
    if (parts.transpose_x) NBF_TRY(transpose_x(p, use, &parts.x));
    if (use->negate_product && use->product->kind == NBF_NODE_LINEAR)
        NBF_TRY(take_opposite(p, use, &parts.weight));
    else if (parts.transpose_weight || use->negate_product)
        NBF_TRY(rewrite_weight(p, use, parts.transpose_weight, &parts.weight));
    NBF_TRY(rewrite_bias(p, use, &parts.bias));
    use->sum->kind = NBF_NODE_LINEAR;
    nbf_set_operands(p->graph, use->sum, (node *[]){parts.x, parts.weight, parts.bias}, 3);
    return NBF_REWROTE(p, use->sum, "fused %s and %s into a linear%s%s", use->product->name,
                       use->constant->name,
                       parts.transpose_weight ? ", transposing the weight" : "",
                       use->negate_product ? ", negating the weight" : "");
}
