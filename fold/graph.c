/* Keeping the nodes, and showing them to callers. */
#include "fold/graph.h"

#include <stdatomic.h>
#include <stdlib.h>

nbf_status nbf_list_reserve(nbf_list *list, size_t extra, size_t item_size, nbf_error *error) {
    if (list->count + extra <= list->room) return NBF_OK;
    const size_t room = 2 * (list->count + extra) + 8;
    void *items = realloc(list->items, room * item_size);
    if (!items) return nbf_no_memory(room * item_size, error);
    list->items = items;
    list->room = room;
    return NBF_OK;
}

nbf_status nbf_graph_create(nbf_graph **out, nbf_error *error) {
    static atomic_uint graphs;
    NBF_TRY(nbf_require(out, "out", error));
    *out = calloc(1, sizeof **out);
    if (!*out) return nbf_no_memory(sizeof **out, error);
    (*out)->tag = atomic_fetch_add(&graphs, 1) + 1;
    return NBF_OK;
}

static void free_node(node *n) {
    if (!n) return;
    nbf_tensor_release(n->tensor);
    free(n->tensor);
    free(n->name);
    free(n->label);
    free(n->operands);
    free(n);
}

void nbf_drop_findings(nbf_graph *g, bool keep_final) {
    nbf_finding *findings = g->findings.items;
    size_t kept = 0;
    for (size_t i = 0; i < g->findings.count; i++) {
        if (keep_final && (findings[i].rewrote || !nbf_node_at(g, findings[i].value)))
            findings[kept++] = findings[i];
        else
            free((void *)findings[i].text);
    }
    g->findings.count = kept;
}

void nbf_graph_destroy(nbf_graph *graph) {
    if (!graph) return;
    for (size_t i = 0; i < graph->nodes.count; i++) free_node(((node **)graph->nodes.items)[i]);
    nbf_drop_findings(graph, false);
    free(graph->nodes.items);
    free(graph->outputs.items);
    free(graph->findings.items);
    free(graph);
}

nbf_status nbf_find_node(const nbf_graph *g, nbf_value value, const char *role, node **out,
                         nbf_error *error) {
    NBF_TRY(nbf_require(g, "graph", error));
    if (!value) return NBF_FAIL(error, NBF_INVALID, "%s is missing: its value is 0", role);
    if (value >> 32 != g->tag || nbf_index_of(value) >= g->nodes.count)
        return NBF_FAIL(error, NBF_INVALID, "%s (%#" PRIx64 ") is a value from another graph", role,
                        value);
    *out = nbf_node_at(g, value);
    if (!*out)
        return NBF_FAIL(error, NBF_INVALID, "%s (%#" PRIx64 ") was removed as dead code", role,
                        value);
    return NBF_OK;
}

const char *nbf_node_label(const node *n) {
    static const char *const labels[] = {[NBF_NODE_INPUT] = "input",
                                         [NBF_NODE_CONSTANT] = "constant",
                                         [NBF_NODE_DEQUANTIZE] = "dequantize",
                                         [NBF_NODE_MATMUL] = "matmul",
                                         [NBF_NODE_LINEAR] = "linear",
                                         [NBF_NODE_ADD] = "add",
                                         [NBF_NODE_SUB] = "sub",
                                         [NBF_NODE_OPAQUE] = "opaque",
                                         [NBF_NODE_SLICE] = "slice",
                                         [NBF_NODE_CONCAT] = "concat",
                                         [NBF_NODE_CAST] = "cast"};
    if (n->kind == NBF_NODE_SHAPE_OP) return nbf_shape_op_name(n->op.kind);
    return n->label ? n->label : labels[n->kind];
}

static node *copy_draft(const node *draft) {
    node *n = malloc(sizeof *n);
    if (!n) return NULL;
    *n = *draft;
    n->name = strdup(draft->name);
    n->label = draft->label ? strdup(draft->label) : NULL;
    n->operands = calloc(draft->operand_count + 3, sizeof *n->operands);
    n->tensor = draft->tensor ? calloc(1, sizeof *n->tensor) : NULL;
    if (!n->name || !n->operands || !n->label != !draft->label || !n->tensor != !draft->tensor) {
        free_node(n);
        return NULL;
    }
    for (size_t i = 0; i < draft->operand_count; i++) n->operands[i] = draft->operands[i];
    if (draft->tensor) *n->tensor = *draft->tensor;
    return n;
}

nbf_status nbf_insert_node(nbf_graph *g, const node *draft, node *place, node **out,
                           nbf_error *error) {
    if (g->nodes.count >= INT32_MAX)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "a graph holds at most %d nodes", INT32_MAX);
    NBF_TRY(nbf_list_reserve(&g->nodes, 1, sizeof(node *), error));
    node *n = copy_draft(draft);
    if (!n) return nbf_no_memory(sizeof *n, error);
    ((node **)g->nodes.items)[g->nodes.count++] = n;
    n->value = (nbf_value)g->tag << 32 | g->nodes.count;
    n->next = place;
    n->previous = place ? place->previous : g->last;
    *(n->previous ? &n->previous->next : &g->first) = n;
    *(place ? &place->previous : &g->last) = n;
    *out = n;
    return NBF_OK;
}

void nbf_remove_dead(nbf_graph *g) {
    for (node *n = g->last, *previous; n; n = previous) {
        previous = n->previous;
        if (!nbf_is_removable(n)) continue;
        *(n->previous ? &n->previous->next : &g->first) = n->next;
        *(n->next ? &n->next->previous : &g->last) = n->previous;
        ((node **)g->nodes.items)[nbf_index_of(n->value)] = NULL;
        free_node(n);
    }
}

static void use(node *operand, const node *user) {
    operand->uses++;
    operand->users ^= user->value;
}

void nbf_count_uses(const nbf_graph *g) {
    for (node *n = g->first; n; n = n->next) {
        n->uses = n->users = 0;
        n->opposite = NULL;
        n->uncast = n->kind == NBF_NODE_CAST ? nbf_operand(g, n, 0)->uncast : n;
    }
    for (const node *n = g->last; n; n = n->previous)
        for (size_t i = 0; nbf_is_live(n) && i < n->operand_count; i++)
            use(nbf_operand(g, n, i), n);
}

/* Counts one more use. A node that a pass has just made comes to life with that, and so uses its
 * operand, if it has one, in turn. */
static void take(const nbf_graph *g, node *operand, const node *user) {
    while (!nbf_is_live(operand) && operand->operand_count) {
        assert(operand->operand_count == 1);
        use(operand, user);
        user = operand;
        operand = nbf_operand(g, user, 0);
    }
    use(operand, user);
}

/* Takes back one use, and puts the operand on the list `*dying` if it was the last. */
static void drop(const nbf_graph *g, node *operand, const node *user, node **dying) {
    operand->uses--;
    operand->users ^= user->value;
    if (nbf_is_live(operand)) return;
    if (g->frees_dead && !operand->opposite) nbf_tensor_release(operand->tensor);
    operand->link = *dying;
    *dying = operand;
}

/* Takes back one use, and those of each node that dies of it. */
static void release(const nbf_graph *g, node *operand, const node *user) {
    node *dying = NULL;
    drop(g, operand, user, &dying);
    while (dying) {
        const node *n = dying;
        dying = n->link;
        for (size_t i = 0; i < n->operand_count; i++) drop(g, nbf_operand(g, n, i), n, &dying);
    }
}

void nbf_set_operands(const nbf_graph *g, node *n, node *const *operands, size_t count) {
    assert(count <= 3 && nbf_is_live(n));
    for (size_t i = 0; i < count; i++) take(g, operands[i], n);
    for (size_t i = 0; i < n->operand_count; i++) release(g, nbf_operand(g, n, i), n);
    for (size_t i = 0; i < count; i++) n->operands[i] = operands[i]->value;
    n->operand_count = count;
}

void nbf_replace_operand(const nbf_graph *g, node *n, size_t index, node *operand) {
    assert(nbf_is_live(n));
    take(g, operand, n);
    release(g, nbf_operand(g, n, index), n);
    n->operands[index] = operand->value;
}

nbf_value nbf_graph_next(const nbf_graph *graph, nbf_value value) {
    node *n = NULL;
    if (!graph || (value && nbf_find_node(graph, value, "value", &n, NULL) != NBF_OK)) return 0;
    n = value ? n->next : graph->first;
    return n ? n->value : 0;
}

nbf_status nbf_graph_describe(const nbf_graph *graph, nbf_value value, nbf_node *out,
                              nbf_error *error) {
    node *n = NULL;
    NBF_TRY(nbf_find_node(graph, value, "value", &n, error));
    NBF_TRY(NBF_CHECK_TAG(out, "node", error));
    nbf_node ours = {.size = sizeof ours,
                     .kind = n->kind,
                     .name = n->name,
                     .label = nbf_node_label(n),
                     .operands = n->operands,
                     .operand_count = n->operand_count,
                     .rank = n->dims.rank,
                     .is_output = n->is_output,
                     .transpose_x = n->transpose[0],
                     .transpose_y = n->transpose[1],
                     .op_kind = n->op.kind,
                     .op_count = n->op.count,
                     .user = n->user,
                     .axis = n->axis,
                     .first = n->first,
                     .type = n->type};
    memcpy(ours.shape, n->dims.shape, sizeof ours.shape);
    memcpy(ours.op_args, n->op.args, n->op.count * sizeof *n->op.args);
    *out = ours;
    return NBF_OK;
}

nbf_status nbf_graph_tensor(const nbf_graph *graph, nbf_value value, nbf_tensor *out,
                            nbf_error *error) {
    node *n = NULL;
    NBF_TRY(nbf_find_node(graph, value, "value", &n, error));
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    if (!n->tensor)
        return NBF_FAIL(error, NBF_INVALID, "node %s (%s) has no tensor", n->name,
                        nbf_node_label(n));
    nbf_tensor view = *n->tensor;
    view.storage = NULL;
    return nbf_tensor_finish(NBF_OK, &view, out);
}
