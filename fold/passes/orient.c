/* The reverse of transpose-flag: a quantized weight that a matmul takes in the wrong orientation is
 * transposed, and the flag changes with it. Casts may lie between the two. A weight is never
 * duplicated, so it turns only if every use wants that. */
#include "fold/passes/pass.h"

#include <stdlib.h>

typedef struct note {
    const node *wanting, *against; /* of a weight: a user of each mind, if there is one */
    node *turned;                  /* of a weight or a cast of one: its transpose */
} note;

static bool wants_turning(const pass *p, const node *user, size_t side) {
    const bool flag_wanted = side == 1 && p->id == NBF_PASS_ORIENT_NK;
    return user->kind == NBF_NODE_MATMUL && nbf_operand(p->graph, user, side)->dims.rank >= 2 &&
           user->transpose[side] != flag_wanted;
}

static void take_votes(const pass *p, const node *n, note *notes) {
    if (n->is_output) notes[nbf_index_of(n->uncast->value)].against = n;
    for (size_t i = 0; n->kind != NBF_NODE_CAST && i < n->operand_count; i++) {
        note *weight = &notes[nbf_index_of(nbf_operand(p->graph, n, i)->uncast->value)];
        *(wants_turning(p, n, i) ? &weight->wanting : &weight->against) = n;
    }
}

static nbf_status turn_weight(pass *p, node *weight, note *own) {
    nbf_error why = NBF_INIT(nbf_error);
    const nbf_status status = nbf_check_source(p->graph, weight, true, &why);
    if (status != NBF_OK) return nbf_not_folded(p, own->wanting, status, &why);
    if (own->against && own->against->uncast == weight)
        return NBF_DECLINE(p, own->wanting, "%s, a cast of the weight %s, is a graph output",
                           own->against->name, weight->name);
    if (own->against)
        return NBF_DECLINE(p, own->wanting, "the weight %s is shared with the %s %s", weight->name,
                           nbf_node_label(own->against), own->against->name);
    const nbf_shape_op swap = nbf_swap_of_last_axes(weight->dims.rank);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    NBF_TRY(nbf_fold_constant(weight, &swap, 1, false, &t, p->error));
    return nbf_insert_constant(p, weight->name, &t, weight, &own->turned);
}

static nbf_status turn_operands(pass *p, node *matmul, const note *notes) {
    for (size_t side = 0; side < 2; side++) {
        const node *old = nbf_operand(p->graph, matmul, side);
        node *turned = notes[nbf_index_of(old->value)].turned;
        if (!turned) continue;
        matmul->transpose[side] = !matmul->transpose[side];
        nbf_replace_operand(p->graph, matmul, side, turned);
        NBF_TRY(NBF_REWROTE(p, matmul, "turned %s, %s to %s; transpose_%c is now %s",
                            old->uncast->name, NBF_SHAPE_TEXT(&old->dims),
                            NBF_SHAPE_TEXT(&turned->dims), side ? 'y' : 'x',
                            matmul->transpose[side] ? "true" : "false"));
    }
    return NBF_OK;
}

/* New nodes go before the one in hand, so they are never visited. */
static nbf_status visit(pass *p, node *n, note *notes) {
    note *own = &notes[nbf_index_of(n->value)];
    if (nbf_is_quantized_weight(n) && own->wanting) return turn_weight(p, n, own);
    if (n->kind == NBF_NODE_MATMUL) return turn_operands(p, n, notes);
    if (n->kind != NBF_NODE_CAST) return NBF_OK;
    own->turned = notes[nbf_index_of(n->operands[0])].turned;
    return own->turned ? nbf_insert_cast(p, n, n, &own->turned) : NBF_OK;
}

nbf_status nbf_orient(pass *p) {
    note *notes = calloc(p->graph->nodes.count, sizeof *notes);
    if (!notes) return nbf_no_memory(p->graph->nodes.count * sizeof *notes, p->error);
    for (const node *n = p->graph->first; n; n = n->next)
        if (nbf_is_live(n)) take_votes(p, n, notes);
    nbf_status status = NBF_OK;
    for (node *n = p->graph->first; n && status == NBF_OK; n = n->next)
        if (nbf_is_live(n)) status = visit(p, n, notes);
    free(notes);
    return status;
}
