/* Appending nodes, each with its shape worked out and checked. */
#include "fold/graph.h"

/* Completes a draft whose operands exist. `detail` is what else the caller gave. */
typedef nbf_status infer_fn(const nbf_graph *g, node *draft, const void *detail, nbf_error *error);

static nbf_status check_draft(const nbf_graph *g, node *draft, infer_fn *infer, const void *detail,
                              nbf_error *error) {
    for (size_t i = 0; i < draft->operand_count; i++) {
        char role[32];
        node *operand = NULL;
        snprintf(role, sizeof role, "operand %zu", i);
        NBF_TRY(nbf_find_node(g, draft->operands[i], role, &operand, error));
    }
    NBF_TRY(infer(g, draft, detail, error));
    return nbf_check_dims(&draft->dims, error);
}

static nbf_status append(nbf_graph *g, const char *name, node draft, infer_fn *infer,
                         const void *detail, nbf_value *out, nbf_error *error) {
    NBF_TRY(nbf_require(out, "out", error));
    *out = 0;
    NBF_TRY(nbf_require(g, "graph", error));
    char number[24];
    snprintf(number, sizeof number, "%%%zu", g->nodes.count);
    draft.name = name && *name ? (char *)name : number;
    NBF_TRY_IN(check_draft(g, &draft, infer, detail, error), error, "node %s", draft.name);
    node *n = NULL;
    NBF_TRY(nbf_insert_node(g, &draft, NULL, &n, error));
    *out = n->value;
    return NBF_OK;
}

static const nbf_dims *dims_of(const nbf_graph *g, const node *n, size_t operand) {
    return &nbf_operand(g, n, operand)->dims;
}

typedef struct given_shape {
    int rank;
    const int64_t *shape;
} given_shape;

static nbf_status infer_given(const nbf_graph *g, node *n, const void *detail, nbf_error *error) {
    const given_shape *given = detail;
    (void)g;
    if (given->rank) NBF_TRY(nbf_require(given->shape, "shape", error));
    NBF_TRY(nbf_check_rank(given->rank, error));
    for (; n->dims.rank < given->rank; n->dims.rank++)
        n->dims.shape[n->dims.rank] = given->shape[n->dims.rank];
    return NBF_OK;
}

nbf_status nbf_graph_input(nbf_graph *graph, const char *name, int rank, const int64_t *shape,
                           nbf_value *out, nbf_error *error) {
    return append(graph, name, (node){.kind = NBF_NODE_INPUT}, infer_given,
                  &(given_shape){rank, shape}, out, error);
}

nbf_status nbf_graph_opaque(nbf_graph *graph, const char *name, const nbf_opaque *op,
                            nbf_value *out, nbf_error *error) {
    nbf_opaque o;
    if (out) *out = 0;
    NBF_TRY(NBF_READ_TAGGED(&o, op, "op", error));
    if (o.operand_count) NBF_TRY(nbf_require(o.operands, "operands", error));
    const node draft = {.kind = NBF_NODE_OPAQUE,
                        .operands = (nbf_value *)o.operands,
                        .operand_count = o.operand_count,
                        .label = (char *)o.label,
                        .user = o.user,
                        .run = o.run};
    return append(graph, name, draft, infer_given, &(given_shape){o.rank, o.shape}, out, error);
}

static nbf_status infer_constant(const nbf_graph *g, node *n, const void *tensor,
                                 nbf_error *error) {
    (void)g;
    NBF_TRY(nbf_tensor_accept(tensor, n->tensor, error));
    n->dims = nbf_dims_of(n->tensor);
    return NBF_OK;
}

nbf_status nbf_graph_constant(nbf_graph *graph, const char *name, const nbf_tensor *tensor,
                              nbf_value *out, nbf_error *error) {
    nbf_tensor checked;
    return append(graph, name, (node){.kind = NBF_NODE_CONSTANT, .tensor = &checked},
                  infer_constant, tensor, out, error);
}

static nbf_status infer_dequantize(const nbf_graph *g, node *n, const void *tensor,
                                   nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(NBF_READ_TAGGED(&t, tensor, "tensor", error));
    /* Stand-in pointers let the description be checked as any other. */
    for (size_t i = 0; i < n->operand_count; i++) {
        nbf_grid *grid = i ? &t.offset : &t.scale;
        grid->type = NBF_F32;
        grid->data = n;
        grid->bytes = 0;
    }
    NBF_TRY(infer_constant(g, n, &t, error));
    for (size_t i = 0; i < n->operand_count; i++) {
        nbf_grid *grid = i ? &n->tensor->offset : &n->tensor->scale;
        grid->data = NULL;
        if (nbf_unknown_count(dims_of(g, n, i)) ||
            nbf_dims_count(dims_of(g, n, i)) != nbf_grid_count(grid, n->tensor))
            return NBF_FAIL(error, NBF_INVALID, "%s has shape %s, but there are %" PRId64 " blocks",
                            i ? "offset" : "scale", NBF_SHAPE_TEXT(dims_of(g, n, i)),
                            nbf_grid_count(grid, n->tensor));
    }
    return NBF_OK;
}

nbf_status nbf_graph_dequantize(nbf_graph *graph, const char *name, const nbf_tensor *tensor,
                                nbf_value scale, nbf_value offset, nbf_value *out,
                                nbf_error *error) {
    nbf_tensor checked;
    const node draft = {.kind = NBF_NODE_DEQUANTIZE,
                        .operands = (nbf_value[]){scale, offset},
                        .operand_count = offset ? 2 : 1,
                        .tensor = &checked};
    return append(graph, name, draft, infer_dequantize, tensor, out, error);
}

static nbf_status infer_shape_op(const nbf_graph *g, node *n, const void *op, nbf_error *error) {
    return nbf_resolve_shape_op(op, dims_of(g, n, 0), &n->op, &n->dims, error);
}

nbf_status nbf_graph_shape_op(nbf_graph *graph, const char *name, nbf_value x,
                              const nbf_shape_op *op, nbf_value *out, nbf_error *error) {
    const node draft = {.kind = NBF_NODE_SHAPE_OP, .operands = &x, .operand_count = 1};
    return append(graph, name, draft, infer_shape_op, op, out, error);
}

static nbf_status infer_cast(const nbf_graph *g, node *n, const void *unused, nbf_error *error) {
    (void)unused;
    if (!nbf_type_name(n->type))
        return NBF_FAIL(error, NBF_INVALID, "%d is not a type", (int)n->type);
    if (!nbf_is_float(n->type))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "a cast is to f32, f16 or bf16, not to %s",
                        nbf_type_name(n->type));
    n->dims = *dims_of(g, n, 0);
    return NBF_OK;
}

nbf_status nbf_graph_cast(nbf_graph *graph, const char *name, nbf_value x, nbf_type type,
                          nbf_value *out, nbf_error *error) {
    const node draft = {.kind = NBF_NODE_CAST, .operands = &x, .operand_count = 1, .type = type};
    return append(graph, name, draft, infer_cast, NULL, out, error);
}

static nbf_status infer_slice(const nbf_graph *g, node *n, const void *given, nbf_error *error) {
    nbf_range range = *(const nbf_range *)given;
    n->dims = *dims_of(g, n, 0);
    NBF_TRY(nbf_resolve_range(&range, &n->dims, error));
    n->axis = range.axis;
    n->first = range.first;
    n->dims.shape[range.axis] = range.count;
    return NBF_OK;
}

nbf_status nbf_graph_slice(nbf_graph *graph, const char *name, nbf_value x, int axis, int64_t first,
                           int64_t count, nbf_value *out, nbf_error *error) {
    const node draft = {.kind = NBF_NODE_SLICE, .operands = &x, .operand_count = 1};
    return append(graph, name, draft, infer_slice, &(nbf_range){axis, first, count}, out, error);
}

static nbf_status infer_concat(const nbf_graph *g, node *n, const void *unused, nbf_error *error) {
    (void)unused;
    if (!n->operand_count)
        return NBF_FAIL(error, NBF_INVALID, "a concat needs 1 operand or more, not 0");
    n->dims = *dims_of(g, n, 0);
    NBF_TRY(nbf_resolve_axis(&n->axis, n->dims.rank, "axis", error));
    for (size_t i = 1; i < n->operand_count; i++)
        NBF_TRY_IN(nbf_append_dims(&n->dims, dims_of(g, n, i), n->axis, error), error,
                   "operand %zu", i);
    return NBF_OK;
}

nbf_status nbf_graph_concat(nbf_graph *graph, const char *name, const nbf_value *values,
                            size_t count, int axis, nbf_value *out, nbf_error *error) {
    if (out) *out = 0;
    if (count) NBF_TRY(nbf_require(values, "values", error));
    const node draft = {.kind = NBF_NODE_CONCAT,
                        .operands = (nbf_value *)values,
                        .operand_count = count,
                        .axis = axis};
    return append(graph, name, draft, infer_concat, NULL, out, error);
}

/* Broadcasts all but the last `skipped` axes of two shapes. */
static nbf_status broadcast(const nbf_dims *x, const nbf_dims *y, int skipped, nbf_dims *out,
                            nbf_error *error) {
    const int rank = (int)nbf_max(x->rank, y->rank);
    out->rank = (int)nbf_max(0, rank - skipped);
    for (int axis = 0; axis < out->rank; axis++) {
        const int64_t a = nbf_length_from_end(x, rank - axis),
                      b = nbf_length_from_end(y, rank - axis);
        if (!nbf_may_equal(a, b) && a != 1 && b != 1)
            return NBF_FAIL(error, NBF_INVALID,
                            "shapes %s and %s do not broadcast: %" PRId64 " against %" PRId64,
                            NBF_SHAPE_TEXT(x), NBF_SHAPE_TEXT(y), a, b);
        out->shape[axis] = a == 1 || (!nbf_is_known(a) && b != 1) ? b : a;
    }
    return NBF_OK;
}

static nbf_status infer_matmul(const nbf_graph *g, node *n, const void *unused, nbf_error *error) {
    const nbf_dims *x = dims_of(g, n, 0), *y = dims_of(g, n, 1);
    (void)unused;
    if (x->rank < 1 + n->transpose[0] || y->rank < 1 + n->transpose[1])
        return NBF_FAIL(error, NBF_INVALID,
                        "matmul of %s and %s: an operand needs rank 1, and rank 2 to be transposed",
                        NBF_SHAPE_TEXT(x), NBF_SHAPE_TEXT(y));
    const int64_t x_depth = nbf_length_from_end(x, n->transpose[0] ? 2 : 1);
    const int64_t y_depth = nbf_length_from_end(y, n->transpose[1] || y->rank == 1 ? 1 : 2);
    if (!nbf_may_equal(x_depth, y_depth))
        return NBF_FAIL(error, NBF_INVALID,
                        "matmul of %s%s and %s%s: K is %" PRId64 " on the left and %" PRId64
                        " on the right",
                        NBF_SHAPE_TEXT(x), n->transpose[0] ? " transposed" : "", NBF_SHAPE_TEXT(y),
                        n->transpose[1] ? " transposed" : "", x_depth, y_depth);
    NBF_TRY(broadcast(x, y, 2, &n->dims, error));
    if (x->rank > 1)
        n->dims.shape[n->dims.rank++] = nbf_length_from_end(x, n->transpose[0] ? 1 : 2);
    if (y->rank > 1)
        n->dims.shape[n->dims.rank++] = nbf_length_from_end(y, n->transpose[1] ? 2 : 1);
    return NBF_OK;
}

nbf_status nbf_graph_matmul(nbf_graph *graph, const char *name, nbf_value x, nbf_value y,
                            bool transpose_x, bool transpose_y, nbf_value *out, nbf_error *error) {
    const node draft = {.kind = NBF_NODE_MATMUL,
                        .operands = (nbf_value[]){x, y},
                        .operand_count = 2,
                        .transpose = {transpose_x, transpose_y}};
    return append(graph, name, draft, infer_matmul, NULL, out, error);
}

static nbf_status infer_linear(const nbf_graph *g, node *n, const void *unused, nbf_error *error) {
    const nbf_dims *x = dims_of(g, n, 0), *weight = dims_of(g, n, 1);
    (void)unused;
    if (x->rank < 1 || weight->rank != 2 || !nbf_may_equal(x->shape[x->rank - 1], weight->shape[1]))
        return NBF_FAIL(error, NBF_INVALID,
                        "linear needs x [..., K] and a weight [N, K], not %s and %s",
                        NBF_SHAPE_TEXT(x), NBF_SHAPE_TEXT(weight));
    const nbf_dims *bias = n->operand_count == 3 ? dims_of(g, n, 2) : NULL;
    if (bias && (bias->rank != 1 || !nbf_may_equal(bias->shape[0], weight->shape[0])))
        return NBF_FAIL(error, NBF_INVALID, "linear needs a bias of %s, not %s",
                        nbf_format_list(weight->shape, 1).text, NBF_SHAPE_TEXT(bias));
    n->dims = *x;
    n->dims.shape[x->rank - 1] = weight->shape[0];
    return NBF_OK;
}

nbf_status nbf_graph_linear(nbf_graph *graph, const char *name, nbf_value x, nbf_value weight,
                            nbf_value bias, nbf_value *out, nbf_error *error) {
    const node draft = {.kind = NBF_NODE_LINEAR,
                        .operands = (nbf_value[]){x, weight, bias},
                        .operand_count = bias ? 3 : 2};
    return append(graph, name, draft, infer_linear, NULL, out, error);
}

static nbf_status infer_elementwise(const nbf_graph *g, node *n, const void *unused,
                                    nbf_error *error) {
    (void)unused;
    return broadcast(dims_of(g, n, 0), dims_of(g, n, 1), 0, &n->dims, error);
}

nbf_status nbf_graph_add(nbf_graph *graph, const char *name, nbf_value x, nbf_value y,
                         nbf_value *out, nbf_error *error) {
    const node draft = {.kind = NBF_NODE_ADD, .operands = (nbf_value[]){x, y}, .operand_count = 2};
    return append(graph, name, draft, infer_elementwise, NULL, out, error);
}

nbf_status nbf_graph_sub(nbf_graph *graph, const char *name, nbf_value x, nbf_value y,
                         nbf_value *out, nbf_error *error) {
    const node draft = {.kind = NBF_NODE_SUB, .operands = (nbf_value[]){x, y}, .operand_count = 2};
    return append(graph, name, draft, infer_elementwise, NULL, out, error);
}

nbf_status nbf_graph_output(nbf_graph *graph, nbf_value value, nbf_error *error) {
    node *n = NULL;
    NBF_TRY(nbf_find_node(graph, value, "the output", &n, error));
    NBF_TRY(nbf_list_reserve(&graph->outputs, 1, sizeof value, error));
    ((nbf_value *)graph->outputs.items)[graph->outputs.count++] = value;
    n->is_output = true;
    return NBF_OK;
}
