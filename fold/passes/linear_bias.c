/* A linear, then an add or sub of a constant c, becomes one linear:
 *
 *   lin + c  ->  (W, b + c)        lin - c  ->  (W, b - c)        c - lin  ->  (-W, c - b)
 *
 * A shared weight stays as it is for its other users. */
#include "fold/passes/pass.h"

static nbf_status visit(pass *p, const bias_use *use) {
    const node *linear = use->product;
    const linear_parts parts = {
        .x = nbf_operand(p->graph, linear, 0),
        .weight = nbf_operand(p->graph, linear, 1),
        .bias = linear->operand_count == 3 ? nbf_operand(p->graph, linear, 2) : NULL};
    if (parts.bias && parts.bias->kind != NBF_NODE_CONSTANT)
        return NBF_DECLINE(p, use->sum, "the bias %s is not a constant", parts.bias->name);
    if (use->negate_product && parts.weight->kind != NBF_NODE_CONSTANT)
        return NBF_DECLINE(p, use->sum, "the weight %s is not a constant, so it cannot be negated",
                           parts.weight->name);
    bool fits = false;
    NBF_TRY(nbf_check_bias_use(p, use, &fits));
    return fits ? nbf_make_linear(p, use, parts) : NBF_OK;
}

nbf_status nbf_linear_bias(pass *p) {
    for (bias_use use = {0}; nbf_next_bias_use(p->graph, NBF_NODE_LINEAR, &use);)
        NBF_TRY(visit(p, &use));
    return NBF_OK;
}
