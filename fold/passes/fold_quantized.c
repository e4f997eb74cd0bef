/* Shape ops of a quantized constant are merged into its codes and grids, so that it ends in
 * the layout that its dense twin gets. A weight is never duplicated to that end. */
#include "fold/passes/pass.h"

static nbf_status visit(pass *p, node *n) {
    const node *source = nbf_operand(p->graph, n, 0);
    if (source->kind == NBF_NODE_DEQUANTIZE)
        return nbf_declined(p, n, "the parameters of %s are computed, by %s", source->name,
                            nbf_operand(p->graph, source, 0)->name);
    if (source->kind != NBF_NODE_CONSTANT || !nbf_is_quantized(source->tensor)) return NBF_OK;
    if (!nbf_is_private(source))
        return nbf_declined(p, n, "the weight %s is %s", source->name, nbf_exposure(source));
    return nbf_fold_chain(p, n);
}

nbf_status nbf_fold_quantized(pass *p) {
    for (node *n = p->graph->first; n; n = n->next)
        if (nbf_is_live_shape_op(n)) NBF_TRY(visit(p, n));
    return NBF_OK;
}
