/* Exporters repeat a shared weight's transpose for each of its users. Shape ops and casts that do
 * the same to the same quantized weight become one, which leaves the weight free to fold. */
#include "fold/passes/pass.h"

#include <stdlib.h>

typedef struct note {
    bool from_weight; /* a quantized constant, or a chain from one */
    bool stays;
    node *original; /* of a duplicate */
} note;

typedef struct merger {
    note *notes; /* by node */
    node **seen; /* a hash table that is never more than half full */
    size_t slots;
} merger;

static uint64_t hash_of(const node *n) {
    uint64_t hash = nbf_hash(nbf_hash(nbf_index_of(n->operands[0]), n->type), n->op.kind);
    for (size_t i = 0; i < n->op.count; i++) hash = nbf_hash(hash, (uint64_t)n->op.args[i]);
    return hash;
}

static bool same(const node *a, const node *b) {
    return a->operands[0] == b->operands[0] && a->type == b->type && a->op.kind == b->op.kind &&
           a->op.count == b->op.count &&
           !memcmp(a->op.args, b->op.args, a->op.count * sizeof *a->op.args);
}

static node *first_alike(const merger *m, node *n) {
    size_t slot = hash_of(n) % m->slots;
    while (m->seen[slot] && !same(m->seen[slot], n)) slot = (slot + 1) % m->slots;
    if (!m->seen[slot]) m->seen[slot] = n;
    return m->seen[slot];
}

/* A linear takes such a weight as it lies. Folded, and still shared, it could not be turned back.
 */
static void keep_for_linears(const nbf_graph *g, note *notes) {
    for (bias_use use = {0}; nbf_next_bias_use(g, NBF_NODE_MATMUL, &use);) {
        const node *y = nbf_operand(g, use.product, 1);
        if (!use.product->transpose[1] && y->kind == NBF_NODE_SHAPE_OP &&
            y->op.kind == NBF_TRANSPOSE && nbf_operand(g, y, 0)->kind == NBF_NODE_CONSTANT)
            notes[nbf_index_of(y->value)].stays = true;
    }
}

static nbf_status visit(pass *p, const merger *m, node *n) {
    for (size_t i = 0; i < n->operand_count; i++) {
        node *original = m->notes[nbf_index_of(n->operands[i])].original;
        if (original) nbf_replace_operand(p->graph, n, i, original);
    }
    note *own = &m->notes[nbf_index_of(n->value)];
    own->from_weight = nbf_is_link(n) ? m->notes[nbf_index_of(n->operands[0])].from_weight
                                      : n->kind == NBF_NODE_CONSTANT && nbf_is_quantized_weight(n);
    if (!nbf_is_link(n) || !own->from_weight || own->stays) return NBF_OK;
    node *first = first_alike(m, n);
    if (first == n || !n->uses) return NBF_OK;
    own->original = first;
    return NBF_REWROTE(p, n, "gave the users of this %s to %s, which is the same",
                       nbf_node_label(n), first->name);
}

nbf_status nbf_merge_duplicates(pass *p) {
    const size_t count = p->graph->nodes.count;
    const merger m = {calloc(count, sizeof(note)), calloc(2 * count, sizeof(node *)), 2 * count};
    nbf_status status = m.notes && m.seen ? NBF_OK : nbf_no_memory(count * sizeof(note), p->error);
    if (status == NBF_OK && p->fuses_biases) keep_for_linears(p->graph, m.notes);
    for (node *n = p->graph->first; n && status == NBF_OK; n = n->next)
        if (nbf_is_live(n)) status = visit(p, &m, n);
    free(m.notes);
    free(m.seen);
    return status;
}
