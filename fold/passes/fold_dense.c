/* Shape ops of a dense constant become a constant, even if the original has other users. */
#include "fold/passes/pass.h"

nbf_status nbf_fold_dense(pass *p) {
    for (node *n = p->graph->first; n; n = n->next) {
        if (!nbf_is_live_shape_op(n)) continue;
        const node *source = nbf_operand(p->graph, n, 0);
        if (source->kind == NBF_NODE_CONSTANT && !nbf_is_quantized(source->tensor))
            NBF_TRY(nbf_fold_chain(p, n));
    }
    return NBF_OK;
}
