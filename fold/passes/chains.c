/* Chains of shape ops folded into constants. */
#include "fold/passes/pass.h"

#include <stdlib.h>

nbf_status nbf_gather_chain(const nbf_graph *g, const node *first, nbf_list *ops,
                            nbf_error *error) {
    for (const node *n = first; nbf_is_link(n); n = nbf_node_at(g, n->users)) {
        if (n->kind == NBF_NODE_SHAPE_OP) {
            NBF_TRY(nbf_list_reserve(ops, 1, sizeof n->op, error));
            ((nbf_shape_op *)ops->items)[ops->count++] = n->op;
        }
        if (!nbf_is_private(n)) break;
    }
    return NBF_OK;
}

/* A chain can fit although a step does not, so the whole is tried first. Failing that, `*count`
 * becomes the number of steps before the first that does not fit, and `why` says why. */
static nbf_status count_fitting(const nbf_tensor *source, const nbf_shape_op *ops, size_t *count,
                                nbf_error *why) {
    nbf_tensor t = *source;
    nbf_status status = nbf_fold_description(&t, ops, *count, why);
    if (status != NBF_DECLINED) return status;
    t = *source;
    size_t fitting = 0;
    while (fitting < *count && (status = nbf_fold_description(&t, ops + fitting, 1, why)) == NBF_OK)
        fitting++;
    *count = fitting;
    return status == NBF_DECLINED ? NBF_OK : status;
}

/* A cast rounds each value by itself, so it gives the same after a shape op as before. */
static nbf_status recast(pass *p, const node *first, const node *last_cast, node *last,
                         nbf_tensor *folded, const char *what) {
    const node *source = nbf_operand(p->graph, first, 0);
    node *x = NULL;
    NBF_TRY(nbf_insert_constant(p, source->name, folded, last, &x));
    for (const node *n = first; n != last_cast; n = nbf_node_at(p->graph, n->users))
        if (n->kind == NBF_NODE_CAST) NBF_TRY(nbf_insert_cast(p, n, last, &x));
    NBF_TRY(nbf_report_fold(p, last, folded, source, what));
    last->kind = NBF_NODE_CAST;
    last->type = last_cast->type;
    last->op = (nbf_shape_op){0};
    nbf_replace_operand(p->graph, last, 0, x);
    return NBF_OK;
}

static nbf_status fold_ops(pass *p, node *first, const nbf_shape_op *ops, size_t count) {
    const node *source = nbf_operand(p->graph, first, 0), *last_cast = NULL;
    nbf_error why = NBF_INIT(nbf_error);
    const nbf_status tried = count_fitting(source->tensor, ops, &count, &why);
    if (tried != NBF_OK) return nbf_not_folded(p, first, tried, &why);
    if (count == 0) return nbf_not_folded(p, first, NBF_DECLINED, &why);
    node *last = first;
    for (size_t seen = 0; last->kind == NBF_NODE_CAST || ++seen < count;
         last = nbf_node_at(p->graph, last->users))
        if (last->kind == NBF_NODE_CAST) last_cast = last;
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    NBF_TRY(nbf_fold_constant(source, ops, count, false, &folded, p->error));
    char what[64];
    snprintf(what, sizeof what, "%zu shape op%s", count, count > 1 ? "s" : "");
    return last_cast ? recast(p, first, last_cast, last, &folded, what)
                     : nbf_finish_fold(p, NBF_OK, last, &folded, source, what);
}

nbf_status nbf_fold_chain(pass *p, node *first) {
    nbf_list ops = {0};
    nbf_status status = nbf_gather_chain(p->graph, first, &ops, p->error);
    if (status == NBF_OK && ops.count) status = fold_ops(p, first, ops.items, ops.count);
    free(ops.items);
    return status;
}
