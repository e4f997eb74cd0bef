/* The graph, and the edits that builders and passes make. */
#ifndef NBF_FOLD_GRAPH_H
#define NBF_FOLD_GRAPH_H

#include <nibfold/graph.h>

#include "layout/slice.h"

typedef struct node node;

struct node {
    nbf_value value; /* the graph's tag in the high half, 1 + its index in the low */
    nbf_node_kind kind;
    char *name;
    nbf_dims dims;
    nbf_value *operands; /* has room for three or more, so that a rewrite need not allocate */
    size_t operand_count;
    node *previous, *next; /* operands come before users */
    bool is_output;

    /* Uses by nodes that an output needs. `users` is the XOR of their values, which is the user
     * itself when there is one. Valid from nbf_count_uses on. */
    size_t uses;
    nbf_value users;
    node *uncast; /* the first node that is no cast, from this one back, as the uses were counted */
    node *link;   /* the next dying node, while uses are taken back */
    /* A constant's negation, if this pass has met it. Either may come back to life. */
    node *opposite;

    nbf_tensor *tensor; /* constant and dequantize */
    nbf_shape_op op;    /* resolved */
    nbf_type type;      /* cast */
    int axis;           /* slice and concat */
    int64_t first;      /* slice */
    bool is_split;      /* a constant that a slice has been folded into */
    bool transpose[2];
    char *label;
    void *user;
    nbf_opaque_fn *run;
};

/* A growing array. */
typedef struct nbf_list {
    void *items;
    size_t count, room;
} nbf_list;

nbf_status nbf_list_reserve(nbf_list *list, size_t extra, size_t item_size, nbf_error *error);

struct nbf_graph {
    uint32_t tag;
    nbf_list nodes; /* node *, by index; NULL once removed */
    node *first, *last;
    nbf_list outputs;  /* nbf_value */
    nbf_list findings; /* nbf_finding, which own their text */
    /* Set while dead nodes are sure to be removed before the caller sees the graph again. A
     * constant then frees its buffers as it dies, unless it has an opposite. */
    bool frees_dead;
};

NBF_INLINE size_t nbf_index_of(nbf_value value) { return (uint32_t)value - 1; }

/* For values that are known to be good. */
NBF_INLINE node *nbf_node_at(const nbf_graph *g, nbf_value value) {
    return ((node **)g->nodes.items)[nbf_index_of(value)];
}

NBF_INLINE node *nbf_operand(const nbf_graph *g, const node *n, size_t index) {
    node *operand = nbf_node_at(g, n->operands[index]);
    assert(operand); /* only unused nodes are removed */
    return operand;
}

/* For a caller's value. `role` names it in the message. */
nbf_status nbf_find_node(const nbf_graph *g, nbf_value value, const char *role, node **out,
                         nbf_error *error);

NBF_INLINE bool nbf_is_live(const node *n) { return n->uses || n->is_output; }

/* Inputs stay, since callers count on their order. */
NBF_INLINE bool nbf_is_removable(const node *n) {
    return !nbf_is_live(n) && n->kind != NBF_NODE_INPUT;
}

NBF_INLINE nbf_range nbf_range_of(const node *slice) {
    return (nbf_range){slice->axis, slice->first, slice->dims.shape[slice->axis]};
}

const char *nbf_node_label(const node *n);

/* Makes a node from `draft`, copying its strings, operands and tensor description, and puts it
 * before `place` or, if that is NULL, last. On success it owns the tensor's storage. */
nbf_status nbf_insert_node(nbf_graph *g, const node *draft, node *place, node **out,
                           nbf_error *error);

void nbf_count_uses(const nbf_graph *g);

/* Removes the nodes that nbf_is_removable, by the counts as they stand. */
void nbf_remove_dead(nbf_graph *g);

/* Gives a live node at most three other operands, and keeps all use counts right. */
void nbf_set_operands(const nbf_graph *g, node *n, node *const *operands, size_t count);

/* The same for one operand, of any number. */
void nbf_replace_operand(const nbf_graph *g, node *n, size_t index, node *operand);

/* Final findings are rewrites, and declines about nodes that have been removed since. */
void nbf_drop_findings(nbf_graph *g, bool keep_final);

#endif
