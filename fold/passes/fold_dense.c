/* Shape ops, slices and concats of dense constants become constants, even if the originals have
 * other users. */
#include "fold/passes/pass.h"

static bool has_only_dense_operands(const nbf_graph *g, const node *n) {
    for (size_t i = 0; i < n->operand_count; i++) {
        const node *source = nbf_operand(g, n, i);
        if (source->kind != NBF_NODE_CONSTANT || nbf_is_quantized(source->tensor)) return false;
    }
    return true;
}

nbf_status nbf_fold_dense(pass *p) {
    for (node *n = p->graph->first; n; n = n->next) {
        if (!nbf_is_live(n) || !has_only_dense_operands(p->graph, n)) continue;
        if (nbf_is_link(n)) NBF_TRY(nbf_fold_chain(p, n));
        if (n->kind == NBF_NODE_SLICE) NBF_TRY(nbf_fold_branch(p, n));
        if (n->kind == NBF_NODE_CONCAT) NBF_TRY(nbf_fold_concat(p, n));
    }
    return NBF_OK;
}
