/* Slices and concats folded into constants. */
#include "fold/passes/pass.h"

#include <stdlib.h>

node *nbf_slice_after(const nbf_graph *g, node *first) {
    while (first->kind == NBF_NODE_SHAPE_OP && nbf_is_private(first))
        first = nbf_node_at(g, first->users);
    return first->kind == NBF_NODE_SLICE ? first : NULL;
}

nbf_status nbf_check_branch(const nbf_graph *g, node *first, nbf_error *why) {
    nbf_tensor t = *nbf_operand(g, first, 0)->tensor;
    nbf_list ops = {0};
    nbf_status status = nbf_gather_chain(g, first, &ops, why);
    if (status == NBF_OK) status = nbf_fold_description(&t, ops.items, ops.count, why);
    free(ops.items);
    NBF_TRY(status);
    return nbf_check_slice(&t, nbf_range_of(nbf_slice_after(g, first)), why);
}

/* A view into a buffer of the graph's keeps all of it, which pays only if other slices do too. */
static nbf_status cut(const node *source, const nbf_list *ops, nbf_range range, nbf_tensor *out,
                      nbf_error *error) {
    NBF_TRY(nbf_fold(source->tensor, ops->items, ops->count, out, error));
    const bool alone = nbf_is_private(source) && !source->is_split;
    const bool views = !out->storage && !(alone && source->tensor->storage);
    NBF_TRY(nbf_slice_range(out, range, views, out, error));
    return nbf_tensor_share(out, source->tensor, error);
}

nbf_status nbf_fold_branch(pass *p, node *first) {
    node *source = nbf_operand(p->graph, first, 0), *slice = nbf_slice_after(p->graph, first);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_list ops = {0};
    nbf_status status = nbf_gather_chain(p->graph, first, &ops, p->error);
    if (status == NBF_OK) status = cut(source, &ops, nbf_range_of(slice), &t, p->error);
    free(ops.items);
    source->is_split = true;
    char what[64] = "a slice";
    if (ops.count)
        snprintf(what, sizeof what, "%zu shape op%s and a slice", ops.count,
                 ops.count > 1 ? "s" : "");
    return nbf_finish_fold(p, status, slice, &t, source, what);
}

nbf_status nbf_fold_concat(pass *p, node *n) {
    const nbf_tensor **pieces = calloc(n->operand_count, sizeof(nbf_tensor *));
    if (!pieces) return nbf_no_memory(n->operand_count * sizeof(nbf_tensor *), p->error);
    for (size_t i = 0; i < n->operand_count; i++) pieces[i] = nbf_operand(p->graph, n, i)->tensor;
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_error why = NBF_INIT(nbf_error);
    nbf_status status = nbf_concat(pieces, n->operand_count, n->axis, &t, &why);
    if (status != NBF_OK) {
        free(pieces);
        return nbf_not_folded(p, n, status, &why);
    }
    for (size_t i = 0; i < n->operand_count && status == NBF_OK; i++)
        status = nbf_tensor_share(&t, pieces[i], p->error);
    free(pieces);
    char what[64];
    snprintf(what, sizeof what, "a concat of %zu", n->operand_count);
    return nbf_finish_fold(p, status, n, &t, nbf_operand(p->graph, n, 0), what);
}
