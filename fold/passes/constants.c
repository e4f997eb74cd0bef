/* Making new constants from old ones, and putting them in the graph. */
#include "fold/passes/pass.h"

#include "layout/coreml_ops.h"

#include <stdlib.h>

/* Replaces a part by its negation, in a buffer that `t` owns. Other types than floats become f32,
 * since their lowest value may have no opposite. */
static nbf_status negate_part(nbf_tensor *t, nbf_part part, nbf_error *error) {
    nbf_grid dense = {.type = t->type, .data = t->data};
    nbf_grid *grid = part == NBF_CODES ? &dense : nbf_edit_grid(t, part);
    const int64_t count = nbf_part_count(t, part);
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
    return nbf_tensor_finish(status, &folded, out);
}

nbf_status nbf_report_fold(pass *p, const node *n, const nbf_tensor *made, const node *source,
                           const char *what) {
    nbf_error why = NBF_INIT(nbf_error);
    const nbf_coreml_op op = source->tensor->coreml_op;
    const bool misfit = op && nbf_coreml_fits(made, op, &why) == NBF_DECLINED;
    return NBF_REWROTE(p, n, "folded %s into %s, %s to %s%s%s", what, source->name,
                       NBF_SHAPE_TEXT(&source->dims), NBF_SHAPE_TEXT(made),
                       misfit ? "; it no longer fits " : "", misfit ? why.message : "");
}

nbf_status nbf_finish_fold(pass *p, nbf_status status, node *n, nbf_tensor *made,
                           const node *source, const char *what) {
    nbf_tensor *tensor = status == NBF_OK ? malloc(sizeof *tensor) : NULL;
    if (!tensor) {
        nbf_tensor_release(made);
        return status == NBF_OK ? nbf_no_memory(sizeof *tensor, p->error) : status;
    }
    status = nbf_report_fold(p, n, made, source, what);
    *tensor = *made;
    n->kind = NBF_NODE_CONSTANT;
    n->tensor = tensor;
    n->op = (nbf_shape_op){0};
    n->first = n->axis = 0;
    nbf_set_operands(p->graph, n, NULL, 0);
    return status;
}

nbf_status nbf_not_folded(pass *p, const node *n, nbf_status status, const nbf_error *why) {
    if (status == NBF_DECLINED) return NBF_DECLINE(p, n, "%s", why->message);
    return NBF_FAIL(p->error, status, "%s", why->message);
}

nbf_status nbf_check_source(const nbf_graph *g, const node *source, bool may_be_shared,
                            nbf_error *why) {
    if (source->kind == NBF_NODE_DEQUANTIZE)
        return NBF_FAIL(why, NBF_DECLINED, "the parameters of %s are computed, by %s", source->name,
                        nbf_operand(g, source, 0)->name);
    if (source->kind != NBF_NODE_CONSTANT)
        return NBF_FAIL(why, NBF_DECLINED, "%s is not a constant", source->name);
    if (source->is_output || (source->uses > 1 && !may_be_shared))
        return NBF_FAIL(why, NBF_DECLINED, "the weight %s is %s", source->name,
                        nbf_exposure(source));
    return NBF_OK;
}

nbf_status nbf_insert_constant(pass *p, const char *name, nbf_tensor *t, node *place, node **out) {
    const node draft = {
        .kind = NBF_NODE_CONSTANT, .name = (char *)name, .dims = nbf_dims_of(t), .tensor = t};
    const nbf_status status = nbf_insert_node(p->graph, &draft, place, out, p->error);
    if (status != NBF_OK) nbf_tensor_release(t);
    return status;
}

nbf_status nbf_insert_cast(pass *p, const node *model, node *place, node **x) {
    const node draft = {.kind = NBF_NODE_CAST,
                        .name = model->name,
                        .dims = (*x)->dims,
                        .operands = &(*x)->value,
                        .operand_count = 1,
                        .type = model->type};
    return nbf_insert_node(p->graph, &draft, place, x, p->error);
}
