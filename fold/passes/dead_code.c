/* Removes what no output needs. */
#include "fold/passes/pass.h"

nbf_status nbf_dead_code(pass *p) {
    for (const node *n = p->graph->last; n; n = n->previous)
        if (nbf_is_removable(n))
            NBF_TRY(NBF_REWROTE(p, n, "removed this unused %s", nbf_node_label(n)));
    nbf_remove_dead(p->graph);
    return NBF_OK;
}
