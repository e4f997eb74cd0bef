/* Makes an executor: its steps, weights and buffers. */
#include "fold/executor/executor.h"

#include <stdlib.h>

typedef struct planner {
    nbf_executor *e;
    bool direct;
    void *idle[64]; /* by size class, lists of buffers that no value needs, linked through them */
    size_t turned, operands;
    nbf_error *error;
} planner;

static nbf_status allocate(planner *p, size_t bytes, void **out) {
    nbf_list *buffers = &p->e->buffers;
    NBF_TRY(nbf_list_reserve(buffers, 1, sizeof *out, p->error));
    *out = nbf_allocate(bytes);
    if (!*out) return nbf_no_memory(bytes, p->error);
    ((void **)buffers->items)[buffers->count++] = *out;
    return NBF_OK;
}

/* Buffers come in powers of two, so that a later value can take over an earlier one's. */
static int size_class(const node *n) { return 64 - __builtin_clzll((nbf_value_bytes(n) - 1) | 63); }

static nbf_status take_buffer(planner *p, const node *n) {
    void **idle = &p->idle[size_class(n)], *buffer = *idle;
    if (buffer)
        *idle = *(void **)buffer;
    else
        NBF_TRY(allocate(p, (size_t)1 << size_class(n), &buffer));
    nbf_slot_of(p->e, n)->values = buffer;
    return NBF_OK;
}

static void finish_reading(planner *p, const node *n) {
    slot *s = nbf_slot_of(p->e, n);
    if (--s->readers || n->kind == NBF_NODE_INPUT || n->kind == NBF_NODE_CONSTANT) return;
    *(void **)s->values = p->idle[size_class(n)];
    p->idle[size_class(n)] = s->values;
}

/* Makes sure that a node has f32 values to read. */
static nbf_status need_values(planner *p, const node *n) {
    slot *s = nbf_slot_of(p->e, n);
    if (n->kind != NBF_NODE_CONSTANT || s->values) return NBF_OK;
    void *values = NULL;
    NBF_TRY(allocate(p, nbf_value_bytes(n), &values));
    s->values = values;
    return nbf_dequantize(n->tensor, NBF_F32, values, nbf_value_bytes(n), p->error);
}

static bool is_weight(const node *n) { return n->kind == NBF_NODE_CONSTANT && n->dims.rank == 2; }

static product describe_product(const nbf_graph *g, const node *n) {
    const node *x = nbf_operand(g, n, 0), *y = nbf_operand(g, n, 1);
    /* Whether K is each operand's last axis. */
    const bool x_along = !n->transpose[0],
               y_along = n->kind == NBF_NODE_LINEAR || n->transpose[1] || y->dims.rank == 1;
    const bool trade = n->kind == NBF_NODE_MATMUL && is_weight(x) && !is_weight(y);
    const bool rows_along = trade ? y_along : x_along, weight_along = trade ? x_along : y_along;
    product p = {.rows = trade ? y : x,
                 .weight = trade ? x : y,
                 .bias = n->operand_count == 3 ? nbf_operand(g, n, 2) : NULL,
                 .orientation = weight_along ? NBF_NK : NBF_KN,
                 .batch = n->dims,
                 .transpose_rows = !rows_along,
                 .transpose_result = trade};
    p.k = nbf_length_from_end(&p.rows->dims, rows_along ? 1 : 2);
    p.m = nbf_length_from_end(&p.rows->dims, rows_along ? 2 : 1);
    p.n = nbf_length_from_end(&p.weight->dims, weight_along ? 2 : 1);
    p.batch.rank -= (x->dims.rank > 1) + (y->dims.rank > 1);
    if (p.weight->dims.rank <= 2 && rows_along && !trade) { /* the batch is just more rows */
        p.m *= nbf_dims_count(&p.batch);
        p.batch.rank = 0;
    }
    return p;
}

static nbf_status add_weights(planner *p, const nbf_tensor *t, nbf_orientation orientation,
                              bool direct) {
    const nbf_weights_options options = {.size = sizeof options, .orientation = orientation};
    nbf_list *list = &p->e->weights;
    NBF_TRY(nbf_list_reserve(list, 1, sizeof(nbf_weights *), p->error));
    NBF_TRY((direct ? nbf_weights_borrow : nbf_weights_pack)(
        t, &options, (nbf_weights **)list->items + list->count, p->error));
    list->count++;
    return NBF_OK;
}

/* Anything but a constant matrix is borrowed from its f32 buffer, which never moves. */
static nbf_status make_weights(planner *p, const product *pr) {
    if (is_weight(pr->weight))
        return add_weights(p, pr->weight->tensor, pr->orientation, p->direct);
    NBF_TRY(need_values(p, pr->weight));
    nbf_tensor t = {.size = sizeof t, .type = NBF_F32, .rank = 2};
    t.shape[pr->orientation == NBF_KN] = pr->n;
    t.shape[pr->orientation == NBF_NK] = pr->k;
    for (int64_t at = 0; at < nbf_dims_count(&pr->weight->dims); at += pr->n * pr->k) {
        t.data = nbf_slot_of(p->e, pr->weight)->values + at;
        NBF_TRY(add_weights(p, &t, pr->orientation, true));
    }
    return NBF_OK;
}

static nbf_status plan_product(planner *p, product *pr) {
    nbf_executor *e = p->e;
    const int64_t turned =
        (pr->transpose_rows ? pr->m * pr->k : 0) + (pr->transpose_result ? pr->m * pr->n : 0);
    p->turned = (size_t)nbf_max((int64_t)p->turned, turned);
    size_t *place = &nbf_slot_of(e, pr->weight)->weights[pr->orientation];
    if (!*place) {
        *place = 1 + e->weights.count;
        NBF_TRY(make_weights(p, pr));
    }
    pr->first_weights = *place - 1;

    nbf_matmul_args args = e->args;
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    args.m = pr->m;
    NBF_TRY(nbf_matmul_query(((nbf_weights **)e->weights.items)[pr->first_weights], &args, &plan,
                             p->error));
    if (plan.workspace_bytes > args.workspace_bytes) e->args.workspace_bytes = plan.workspace_bytes;
    return NBF_OK;
}

static nbf_status plan_step(planner *p, const node *n) {
    const nbf_graph *g = p->e->graph;
    step s = {.node = n};
    if (n->kind == NBF_NODE_OPAQUE && !n->run)
        return NBF_FAIL(p->error, NBF_UNSUPPORTED, "the opaque op %s has no run function",
                        nbf_node_label(n));
    if (n->kind == NBF_NODE_MATMUL || n->kind == NBF_NODE_LINEAR) {
        s.product = describe_product(g, n);
        NBF_TRY(plan_product(p, &s.product));
    }
    for (size_t i = 0; i < n->operand_count; i++) {
        const node *operand = nbf_operand(g, n, i);
        const bool only_weight = operand == s.product.weight && operand != s.product.rows;
        if (!only_weight) NBF_TRY(need_values(p, operand));
    }
    NBF_TRY(take_buffer(p, n));
    for (size_t i = 0; i < n->operand_count; i++) finish_reading(p, nbf_operand(g, n, i));
    if (n->operand_count > p->operands) p->operands = n->operand_count;
    NBF_TRY(nbf_list_reserve(&p->e->steps, 1, sizeof s, p->error));
    ((step *)p->e->steps.items)[p->e->steps.count++] = s;
    return NBF_OK;
}

static nbf_status plan_node(planner *p, const node *n) {
    nbf_list *inputs = &p->e->inputs;
    if (nbf_unknown_count(&n->dims) && (n->kind == NBF_NODE_INPUT || nbf_slot_of(p->e, n)->readers))
        return NBF_FAIL(p->error, NBF_UNSUPPORTED, "an executor needs every length of %s",
                        NBF_SHAPE_TEXT(&n->dims));
    if (n->kind == NBF_NODE_CONSTANT) return n->is_output ? need_values(p, n) : NBF_OK;
    if (n->kind != NBF_NODE_INPUT) return nbf_slot_of(p->e, n)->readers ? plan_step(p, n) : NBF_OK;
    NBF_TRY(nbf_list_reserve(inputs, 1, sizeof(node *), p->error));
    ((const node **)inputs->items)[inputs->count++] = n;
    return take_buffer(p, n);
}

static nbf_status plan(planner *p) {
    nbf_executor *e = p->e;
    const nbf_graph *g = e->graph;
    e->slots = calloc(g->nodes.count + 1, sizeof *e->slots);
    if (!e->slots) return nbf_no_memory(g->nodes.count * sizeof *e->slots, p->error);
    e->output_count = g->outputs.count;
    for (const node *n = g->last; n; n = n->previous) {
        nbf_slot_of(e, n)->readers += n->is_output;
        for (size_t i = 0; nbf_slot_of(e, n)->readers && i < n->operand_count; i++)
            nbf_slot_of(e, nbf_operand(g, n, i))->readers++;
    }
    /* Inputs first: they are all filled before the first step, so none may reuse a buffer. */
    for (int inputs = 1; inputs >= 0; inputs--)
        for (const node *n = g->first; n; n = n->next)
            if ((n->kind == NBF_NODE_INPUT) == inputs)
                NBF_TRY_IN(plan_node(p, n), p->error, "node %s", n->name);

    void *turned = NULL, *operands = NULL;
    NBF_TRY(allocate(p, p->turned * sizeof *e->turned, &turned));
    NBF_TRY(allocate(p, p->operands * sizeof *e->operands, &operands));
    e->turned = turned;
    e->operands = operands;
    return allocate(p, e->args.workspace_bytes, &e->args.workspace);
}

nbf_status nbf_executor_create(const nbf_graph *graph, const nbf_executor_options *options,
                               nbf_executor **out, nbf_error *error) {
    nbf_executor_options o = NBF_INIT(nbf_executor_options);
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(nbf_require(graph, "graph", error));
    if (options) NBF_TRY(NBF_READ_TAGGED(&o, options, "options", error));
    nbf_executor *e = malloc(sizeof *e);
    if (!e) return nbf_no_memory(sizeof *e, error);
    *e = (nbf_executor){.graph = graph,
                        .args = {.size = sizeof e->args,
                                 .precision = o.precision,
                                 .activation_block = o.activation_block,
                                 .isa = o.isa,
                                 .threads = o.threads,
                                 .parallel_for = o.parallel_for,
                                 .pool = o.pool}};
    const nbf_status status = plan(&(planner){.e = e, .direct = o.direct, .error = error});
    if (status == NBF_OK)
        *out = e;
    else
        nbf_executor_destroy(e);
    return status;
}

void nbf_executor_destroy(nbf_executor *e) {
    if (!e) return;
    for (size_t i = 0; i < e->weights.count; i++)
        nbf_weights_destroy(((nbf_weights **)e->weights.items)[i]);
    free(e->weights.items);
    for (size_t i = 0; i < e->buffers.count; i++) nbf_free(((void **)e->buffers.items)[i]);
    free(e->buffers.items);
    free(e->inputs.items);
    free(e->steps.items);
    free(e->slots);
    free(e);
}
