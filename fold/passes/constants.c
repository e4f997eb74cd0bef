/* Rewriting constants: shape ops folded into them, and their negation. */
#include "fold/passes/pass.h"

#include "layout/formats/coreml.h"

#include <stdlib.h>

/* Replaces a part by its negation, in a buffer that `t` owns. Other types than floats become f32,
 * since their lowest value may have no opposite. */
static nbf_status negate_part(nbf_tensor *t, nbf_part part, nbf_error *error) {
    nbf_grid dense = {.type = t->type, .data = t->data};
    nbf_grid *grid = part == NBF_CODES ? &dense : nbf_edit_grid(t, part);
    const int64_t count = part == NBF_CODES ? nbf_tensor_count(t)
                                            : nbf_grid_count(grid, t) * nbf_entry_length(t, part);
    const nbf_type result = nbf_is_float(grid->type) ? grid->type : NBF_F32;
    void *out = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_stream_bytes(result, count), &out, error));
    for (int64_t first = 0; first < count; first += NBF_PIECE) {
        const int64_t length = nbf_min(NBF_PIECE, count - first);
        float values[NBF_PIECE];
        nbf_widen(values, grid->type, grid->data, first, length);
        for (int64_t i = 0; i < length; i++) values[i] = -values[i];
        nbf_narrow(out, result, first, values, length);
    }
    grid->type = result;
    grid->bytes = nbf_stream_bytes(result, count);
    *nbf_edit_data(t, part) = out;
    return NBF_OK;
}

/* Of two levels, the second is the smaller and is always a float. */
static nbf_status negate_top_level(nbf_tensor *t, nbf_part part, nbf_error *error) {
    return negate_part(t, nbf_super_of(t, part)->type ? nbf_super_part(part) : part, error);
}

/* Codes are never negated. */
static nbf_status negate_tensor(nbf_tensor *t, nbf_error *error) {
    static const float minus_one = -1;
    if (!nbf_is_quantized(t)) return negate_part(t, NBF_CODES, error);
    if (t->offset_kind == NBF_OFFSET_ADDED) NBF_TRY(negate_top_level(t, NBF_OFFSETS, error));
    if (t->scale.type) return negate_top_level(t, NBF_SCALES, error);
    if (t->table.type) return negate_part(t, NBF_TABLE, error);
    t->scale = (nbf_grid){.type = NBF_F32, .data = &minus_one};
    return nbf_grid_settle(&t->scale, t, "scale", error);
}

nbf_status nbf_fold_constant(const node *n, const nbf_shape_op *ops, size_t count, bool negate,
                             nbf_tensor *out, nbf_error *error) {
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    NBF_TRY(nbf_fold(n->tensor, ops, count, &folded, error));
    nbf_status status = negate ? negate_tensor(&folded, error) : NBF_OK;
    if (status == NBF_OK) status = nbf_tensor_share(&folded, n->tensor, error);
    return nbf_tensor_finish(status, &folded, out, error);
}

nbf_status nbf_finish_fold(pass *p, nbf_status status, node *n, nbf_tensor *made,
                           const node *source, const char *what) {
    nbf_tensor *tensor = status == NBF_OK ? malloc(sizeof *tensor) : NULL;
    if (!tensor) {
        nbf_tensor_release(made);
        return status == NBF_OK ? nbf_no_memory(sizeof *tensor, p->error) : status;
    }
    nbf_error why = NBF_INIT(nbf_error);
    const nbf_coreml_op op = source->tensor->coreml_op;
    const bool misfit = op && nbf_coreml_fits(made, op, &why) == NBF_DECLINED;
    *tensor = *made;
    n->kind = NBF_NODE_CONSTANT;
    n->tensor = tensor;
    n->op = (nbf_shape_op){0};
    n->first = n->axis = 0;
    nbf_set_operands(p->graph, n, NULL, 0);
    return nbf_rewrote(p, n, "folded %s into %s, %s to %s%s%s", what, source->name,
                       NBF_SHAPE_TEXT(&source->dims), NBF_SHAPE_TEXT(&n->dims),
                       misfit ? "; it no longer fits " : "", misfit ? why.message : "");
}

nbf_status nbf_not_folded(pass *p, const node *n, nbf_status status, const nbf_error *why) {
    if (status == NBF_DECLINED) return nbf_declined(p, n, "%s", why->message);
    return NBF_FAIL(p->error, status, "%s", why->message);
}

nbf_status nbf_gather_chain(const nbf_graph *g, const node *first, nbf_list *ops,
                            nbf_error *error) {
    for (const node *n = first; n->kind == NBF_NODE_SHAPE_OP; n = nbf_node_at(g, n->users)) {
        NBF_TRY(nbf_list_reserve(ops, 1, sizeof n->op, error));
        ((nbf_shape_op *)ops->items)[ops->count++] = n->op;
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

static nbf_status fold_ops(pass *p, node *first, const nbf_shape_op *ops, size_t count) {
    const node *source = nbf_operand(p->graph, first, 0);
    nbf_error why = NBF_INIT(nbf_error);
    const nbf_status tried = count_fitting(source->tensor, ops, &count, &why);
    if (tried != NBF_OK) return nbf_not_folded(p, first, tried, &why);
    if (count == 0) return nbf_not_folded(p, first, NBF_DECLINED, &why);
    node *last = first;
    for (size_t i = 1; i < count; i++) last = nbf_node_at(p->graph, last->users);
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    const nbf_status status = nbf_fold_constant(source, ops, count, false, &folded, p->error);
    char what[64];
    snprintf(what, sizeof what, "%zu shape op%s", count, count > 1 ? "s" : "");
    return nbf_finish_fold(p, status, last, &folded, source, what);
}

nbf_status nbf_fold_chain(pass *p, node *first) {
    nbf_list ops = {0};
    nbf_status status = nbf_gather_chain(p->graph, first, &ops, p->error);
    if (status == NBF_OK) status = fold_ops(p, first, ops.items, ops.count);
    free(ops.items);
    return status;
}
