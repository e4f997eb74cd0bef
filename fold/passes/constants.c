/* Rewriting constants: shape ops folded into them, and their negation. */
#include "fold/passes/pass.h"

#include <stdlib.h>

/* Replaces a stream by its negation, in a buffer that `t` owns. Integers become f32, since the
 * lowest has no opposite. */
static nbf_status negate_stream(nbf_tensor *t, nbf_type *type, const void **data, size_t *bytes,
                                int64_t count, nbf_error *error) {
    const nbf_type result = nbf_is_float(*type) ? *type : NBF_F32;
    void *out = NULL;
    NBF_TRY(nbf_tensor_allocate(t, nbf_stream_bytes(result, count), &out, error));
    for (int64_t first = 0; first < count; first += NBF_PIECE) {
        const int64_t length = nbf_min(NBF_PIECE, count - first);
        float values[NBF_PIECE];
        nbf_widen(values, *type, *data, first, length);
        for (int64_t i = 0; i < length; i++) values[i] = -values[i];
        nbf_narrow(out, result, first, values, length);
    }
    *type = result;
    *data = out;
    *bytes = nbf_stream_bytes(result, count);
    return NBF_OK;
}

static nbf_status negate_grid(nbf_tensor *t, nbf_grid *grid, nbf_error *error) {
    return negate_stream(t, &grid->type, &grid->data, &grid->bytes, nbf_grid_count(grid, t), error);
}

/* Codes are never negated. */
static nbf_status negate_tensor(nbf_tensor *t, nbf_error *error) {
    if (!nbf_is_quantized(t))
        return negate_stream(t, &t->type, &t->data, &t->bytes, nbf_tensor_count(t), error);
    if (t->offset_kind == NBF_OFFSET_ADDED) NBF_TRY(negate_grid(t, &t->offset, error));
    return negate_grid(t, &t->scale, error);
}

nbf_status nbf_fold_constant(const node *n, const nbf_shape_op *ops, size_t count, bool negate,
                             nbf_tensor *out, nbf_error *error) {
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    NBF_TRY(nbf_fold(n->tensor, ops, count, &folded, error));
    nbf_status status = negate ? negate_tensor(&folded, error) : NBF_OK;
    if (status == NBF_OK && n->tensor->storage) status = nbf_tensor_copy(&folded, &folded, error);
    return nbf_tensor_finish(status, &folded, out);
}

static nbf_status gather(const pass *p, const node *first, nbf_list *ops) {
    for (const node *n = first; n->kind == NBF_NODE_SHAPE_OP; n = nbf_node_at(p->graph, n->users)) {
        NBF_TRY(nbf_list_reserve(ops, 1, sizeof n->op, p->error));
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
    if (tried != NBF_OK) return NBF_FAIL(p->error, tried, "%s", why.message);
    if (count == 0) return nbf_declined(p, first, "%s", why.message);
    node *last = first;
    for (size_t i = 1; i < count; i++) last = nbf_node_at(p->graph, last->users);
    nbf_tensor *folded = malloc(sizeof *folded);
    if (!folded) return nbf_no_memory(sizeof *folded, p->error);
    folded->size = sizeof *folded;
    const nbf_status status = nbf_fold_constant(source, ops, count, false, folded, p->error);
    if (status != NBF_OK) {
        free(folded);
        return status;
    }
    last->kind = NBF_NODE_CONSTANT;
    last->tensor = folded;
    last->op = (nbf_shape_op){0};
    nbf_set_operands(p->graph, last, NULL, 0);
    return nbf_rewrote(p, last, "folded %zu shape op%s into %s, %s to %s", count,
                       count > 1 ? "s" : "", source->name, NBF_SHAPE_TEXT(&source->dims),
                       NBF_SHAPE_TEXT(&last->dims));
}

nbf_status nbf_fold_chain(pass *p, node *first) {
    nbf_list ops = {0};
    nbf_status status = gather(p, first, &ops);
    if (status == NBF_OK) status = fold_ops(p, first, ops.items, ops.count);
    free(ops.items);
    return status;
}
