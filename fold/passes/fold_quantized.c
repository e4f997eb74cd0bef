/* Shape ops, slices and concats of quantized constants are merged into their codes and grids, so
 * that they end in the layout that their dense twins get. A weight is never duplicated to that end:
 * it has one user, or is split among slices that leave nothing to use it whole. */
#include "fold/passes/pass.h"

#include <stdlib.h>

/* For each node, a list of the live shape ops, casts and slices that take it, in the graph's order.
 */
typedef struct branches {
    node *first;
    node *next;          /* in the list that this node is in */
    const node *exposed; /* of a cast: one that is not private, among it and the casts before */
} branches;

static bool is_branch(const node *n) {
    return (nbf_is_link(n) || n->kind == NBF_NODE_SLICE) && nbf_is_live(n);
}

static void list_branches(const nbf_graph *g, branches *lists) {
    for (node *n = g->last; n; n = n->previous) {
        if (!is_branch(n)) continue;
        branches *source = &lists[nbf_index_of(n->operands[0])];
        lists[nbf_index_of(n->value)].next = source->first;
        source->first = n;
    }
}

static node *next_branch(const branches *lists, const node *n) {
    return lists[nbf_index_of(n->value)].next;
}

static bool all_uses_are_sliced(const nbf_graph *g, const node *source, const branches *lists) {
    size_t sliced = 0;
    for (node *n = lists[nbf_index_of(source->value)].first; n; n = next_branch(lists, n))
        sliced += nbf_slice_after(g, n) != NULL;
    return sliced == source->uses;
}

/* All the slices fold or none does, since the weight would stay for the others. */
static nbf_status check_split(const nbf_graph *g, node *first, const branches *lists,
                              nbf_error *why) {
    const node *source = nbf_operand(g, first, 0);
    int64_t taken = 0;
    for (node *n = first; n; n = next_branch(lists, n)) {
        const node *slice = nbf_slice_after(g, n);
        NBF_TRY_IN(nbf_check_branch(g, n, why), why, "the weight %s stays whole for %s",
                   source->name, slice->name);
        taken += nbf_dims_count(&slice->dims);
        if (taken > nbf_dims_count(&source->dims))
            return NBF_FAIL(why, NBF_DECLINED,
                            "the slices of %s overlap, and hold more than its %" PRId64 " values",
                            source->name, nbf_dims_count(&source->dims));
    }
    return NBF_OK;
}

/* Decides for all the branches of a weight, at the first of them. */
static nbf_status visit_branches(pass *p, node *first, const branches *lists) {
    const nbf_graph *g = p->graph;
    const node *source = nbf_operand(g, first, 0);
    if (!nbf_is_quantized_weight(source)) return NBF_OK;
    nbf_error why = NBF_INIT(nbf_error);
    nbf_status status = nbf_check_source(g, source, all_uses_are_sliced(g, source, lists), &why);
    if (status == NBF_OK && source->uses == 1 && nbf_is_link(first))
        return nbf_fold_chain(p, first);
    if (status == NBF_OK) status = check_split(g, first, lists, &why);
    for (node *n = first; n; n = next_branch(lists, n))
        if (n->kind != NBF_NODE_CAST)
            NBF_TRY(status == NBF_OK ? nbf_fold_branch(p, n) : nbf_not_folded(p, n, status, &why));
    return NBF_OK;
}

/* Says why a shape op or a slice is still behind a weight's casts, unless it just does not fit. */
static nbf_status visit_behind_casts(pass *p, const node *n, const branches *lists) {
    const node *cast = nbf_operand(p->graph, n, 0), *weight = cast->uncast;
    if (!nbf_is_quantized_weight(weight)) return NBF_OK;
    nbf_error why = NBF_INIT(nbf_error);
    const nbf_status status = nbf_check_source(p->graph, weight, false, &why);
    if (status != NBF_OK) return nbf_not_folded(p, n, status, &why);
    const node *exposed = lists[nbf_index_of(cast->value)].exposed;
    if (exposed)
        return NBF_DECLINE(p, n, "%s, a cast of the weight %s, is %s", exposed->name, weight->name,
                           nbf_exposure(exposed));
    if (n->kind == NBF_NODE_SLICE)
        return NBF_DECLINE(p, n, "a slice does not fold through the cast %s", cast->name);
    return NBF_OK;
}

static nbf_status visit_concat(pass *p, node *n) {
    bool quantized = false;
    for (size_t i = 0; i < n->operand_count; i++)
        quantized |= nbf_is_quantized_weight(nbf_operand(p->graph, n, i));
    if (!quantized) return NBF_OK;
    nbf_error why = NBF_INIT(nbf_error);
    nbf_status status = NBF_OK;
    for (size_t i = 0; i < n->operand_count && status == NBF_OK; i++)
        status = nbf_check_source(p->graph, nbf_operand(p->graph, n, i), false, &why);
    return status == NBF_OK ? nbf_fold_concat(p, n) : nbf_not_folded(p, n, status, &why);
}

static nbf_status visit_branch(pass *p, node *n, branches *lists) {
    const branches *source = &lists[nbf_index_of(n->operands[0])];
    if (n->kind == NBF_NODE_CAST)
        lists[nbf_index_of(n->value)].exposed = nbf_is_private(n) ? source->exposed : n;
    else if (nbf_operand(p->graph, n, 0)->kind == NBF_NODE_CAST)
        return visit_behind_casts(p, n, lists);
    return source->first == n ? visit_branches(p, n, lists) : NBF_OK;
}

nbf_status nbf_fold_quantized(pass *p) {
    const size_t listed = p->graph->nodes.count; /* casts that a fold makes need no visit */
    branches *lists = calloc(listed + 1, sizeof *lists);
    if (!lists) return nbf_no_memory(listed * sizeof *lists, p->error);
    list_branches(p->graph, lists);
    nbf_status status = NBF_OK;
    for (node *n = p->graph->first; n && status == NBF_OK; n = n->next) {
        if (n->kind == NBF_NODE_CONCAT && nbf_is_live(n))
            status = visit_concat(p, n);
        else if (is_branch(n) && nbf_index_of(n->operands[0]) < listed)
            status = visit_branch(p, n, lists);
    }
    free(lists);
    return status;
}
