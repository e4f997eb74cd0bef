/* A matmul by a constant weight, then an add or sub of a constant, becomes a linear:
 *
 *   xW + b, b + xW  ->  (W, b)        xW - b  ->  (W, -b)        b - xW  ->  (-W, b)
 *
 * With the constant on the left of the matmul, b would run along the wrong axis. */
#include "fold/passes/pass.h"

static nbf_status visit(pass *p, const bias_use *use) {
    const node *matmul = use->product;
    const linear_parts parts = {.x = nbf_operand(p->graph, matmul, 0),
                                .weight = nbf_operand(p->graph, matmul, 1),
                                .transpose_x = matmul->transpose[0],
                                .transpose_weight = !matmul->transpose[1]};
    const node *weight = parts.weight;
    if (parts.x->kind == NBF_NODE_CONSTANT)
        return NBF_DECLINE(p, use->sum, "the constant %s is on the left of %s", parts.x->name,
                           matmul->name);
    if (weight->kind != NBF_NODE_CONSTANT || weight->dims.rank != 2)
        return NBF_DECLINE(p, use->sum, "%s is not a constant of rank 2", weight->name);
    if ((parts.transpose_weight || use->negate_product) && !nbf_is_private(weight))
        return NBF_DECLINE(p, use->sum, "the weight %s would have to change, and is %s",
                           weight->name, nbf_exposure(weight));
    bool fits = false;
    NBF_TRY(nbf_check_bias_use(p, use, &fits));
    return fits ? nbf_make_linear(p, use, parts) : NBF_OK;
}

nbf_status nbf_matmul_bias(pass *p) {
    for (bias_use use = {0}; nbf_next_bias_use(p->graph, NBF_NODE_MATMUL, &use);)
        NBF_TRY(visit(p, &use));
    return NBF_OK;
}
