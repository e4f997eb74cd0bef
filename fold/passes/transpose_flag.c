/* A transpose of a matmul operand's last two axes becomes the matmul's flag. The transpose stays
 * for its other users, if it has any. */
#include "fold/passes/pass.h"

#include <stdlib.h>

static bool is_transpose(const node *n) {
    return n->kind == NBF_NODE_SHAPE_OP && n->op.kind == NBF_TRANSPOSE;
}

static bool swaps_last_axes(const node *n) {
    const int rank = n->dims.rank;
    if (!is_transpose(n) || rank < 2) return false;
    for (int axis = 0; axis < rank - 2; axis++)
        if (n->op.args[axis] != axis) return false;
    return n->op.args[rank - 1] == rank - 2;
}

/* Where a run of such transposes starts, and whether they add up to one. Remembering it for every
 * node keeps a long run with many users linear. */
typedef struct origin {
    node *start;
    bool swapped;
} origin;

static nbf_status absorb(pass *p, node *matmul, const origin *origins) {
    for (size_t side = 0; side < 2; side++) {
        node *operands[] = {nbf_operand(p->graph, matmul, 0), nbf_operand(p->graph, matmul, 1)};
        const node *transpose = operands[side];
        const origin from = origins[nbf_index_of(transpose->value)];
        if (!from.start) {
            if (is_transpose(transpose))
                NBF_TRY(NBF_DECLINE(p, matmul, "%s does not swap just the last two axes",
                                    transpose->name));
            continue;
        }
        operands[side] = from.start;
        matmul->transpose[side] ^= from.swapped;
        nbf_set_operands(p->graph, matmul, operands, 2);
        NBF_TRY(NBF_REWROTE(p, matmul, "took %s into transpose_%c, now %s", transpose->name,
                            side ? 'y' : 'x', matmul->transpose[side] ? "true" : "false"));
    }
    return NBF_OK;
}

nbf_status nbf_transpose_flag(pass *p) {
    origin *origins = calloc(p->graph->nodes.count, sizeof *origins);
    if (!origins) return nbf_no_memory(p->graph->nodes.count * sizeof *origins, p->error);
    nbf_status status = NBF_OK;
    for (node *n = p->graph->first; n && status == NBF_OK; n = n->next) {
        if (swaps_last_axes(n)) {
            const origin before = origins[nbf_index_of(n->operands[0])];
            origins[nbf_index_of(n->value)] = (origin){
                before.start ? before.start : nbf_operand(p->graph, n, 0), !before.swapped};
        } else if (n->kind == NBF_NODE_MATMUL && nbf_is_live(n)) {
            status = absorb(p, n, origins);
        }
    }
    free(origins);
    return status;
}
