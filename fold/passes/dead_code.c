/* Removes what no output needs. Inputs stay, since callers count on their order. */
#include "fold/passes/pass.h"

/* Users go before their operands, so the graph is whole at every step. */
nbf_status nbf_dead_code(pass *p) {
    for (node *n = p->graph->last, *previous; n; n = previous) {
        previous = n->previous;
        if (nbf_is_live(n) || n->kind == NBF_NODE_INPUT) continue;
        NBF_TRY(nbf_rewrote(p, n, "removed this unused %s", nbf_node_label(n)));
        nbf_remove_node(p->graph, n);
    }
    return NBF_OK;
}
