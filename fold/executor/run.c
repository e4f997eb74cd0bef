/* Takes an executor's steps. */
#include "fold/executor/executor.h"

#include "layout/transpose.h"

/* The index in `from` that broadcasts to `index` of `to`. The last `skipped` axes of `from` are not
 * counted. */
static int64_t broadcast_index(const nbf_dims *to, int64_t index, const nbf_dims *from,
                               int skipped) {
    int64_t source = 0, stride = 1;
    for (int back = 1; back <= to->rank; back++) {
        const int64_t length = nbf_length_from_end(from, back + skipped),
                      whole = nbf_length_from_end(to, back);
        source += index % whole % length * stride;
        stride *= length;
        index /= whole;
    }
    return source;
}

static void transpose_matrix(float *to, const float *from, int64_t rows, int64_t columns) {
    nbf_transpose_window(to, (nbf_window){0, rows}, from, (nbf_window){0, columns}, rows, columns,
                         32);
}

static nbf_status run_product(const nbf_executor *e, const product *p, float *out,
                              nbf_error *error) {
    nbf_weights *const *all_weights = (nbf_weights **)e->weights.items + p->first_weights;
    nbf_matmul_args args = e->args;
    args.m = p->m;
    args.bias = p->bias ? nbf_slot_of(e, p->bias)->values : NULL;
    for (int64_t entry = 0; entry < nbf_dims_count(&p->batch); entry++, out += p->m * p->n) {
        const nbf_weights *weights =
            all_weights[broadcast_index(&p->batch, entry, &p->weight->dims, 2)];
        const float *rows = nbf_slot_of(e, p->rows)->values +
                            broadcast_index(&p->batch, entry, &p->rows->dims, 2) * p->m * p->k;
        if (p->transpose_rows) transpose_matrix(e->turned, rows, p->k, p->m);
        args.x = p->transpose_rows ? e->turned : rows;
        args.y = p->transpose_result ? e->turned + (p->transpose_rows ? p->m * p->k : 0) : out;
        NBF_TRY(nbf_matmul(weights, &args, error));
        if (p->transpose_result) transpose_matrix(out, args.y, p->m, p->n);
    }
    return NBF_OK;
}

NBF_NOINLINE static void run_elementwise(const nbf_executor *e, const node *n, float *out) {
    const nbf_dims *x = &nbf_operand(e->graph, n, 0)->dims, *y = &nbf_operand(e->graph, n, 1)->dims;
    const int64_t length = nbf_length_from_end(&n->dims, 1), count = nbf_dims_count(&n->dims);
    const int64_t x_step = nbf_length_from_end(x, 1) > 1, y_step = nbf_length_from_end(y, 1) > 1;
    const float sign = n->kind == NBF_NODE_SUB ? -1 : 1;
    for (int64_t first = 0; first < count; first += length) {
        const float *a = e->operands[0] + broadcast_index(&n->dims, first, x, 0);
        const float *b = e->operands[1] + broadcast_index(&n->dims, first, y, 0);
        for (int64_t i = 0; i < length; i++) out[first + i] = a[i * x_step] + sign * b[i * y_step];
    }
}

static void run_shape_op(const nbf_executor *e, const node *n, float *out) {
    nbf_move move = {.from = nbf_operand(e->graph, n, 0)->dims};
    for (int axis = 0; axis < move.from.rank; axis++)
        move.perm[axis] = n->op.kind == NBF_TRANSPOSE ? (int)n->op.args[axis] : axis;
    nbf_transpose(out, e->operands[0], &move, 32);
}

static void run_cast(const nbf_executor *e, const node *n, float *out) {
    const int64_t count = nbf_dims_count(&n->dims);
    for (int64_t first = 0; first < count; first += NBF_PIECE) {
        const int64_t length = nbf_min(NBF_PIECE, count - first);
        float rounded[NBF_PIECE];
        nbf_narrow(rounded, n->type, 0, e->operands[0] + first, length);
        nbf_widen(out + first, n->type, rounded, 0, length);
    }
}

static nbf_section section_of(const node *n, int axis) {
    nbf_tensor t = {.type = NBF_F32, .rank = n->dims.rank};
    memcpy(t.shape, n->dims.shape, sizeof t.shape);
    return nbf_section_of(&t, NBF_CODES, axis);
}

static void run_slice(const nbf_executor *e, const node *n, float *out) {
    const nbf_section to = section_of(n, n->axis),
                      from = section_of(nbf_operand(e->graph, n, 0), n->axis);
    nbf_copy_section(out, &to, 0, e->operands[0], &from, n->first, to.along);
}

static void run_concat(const nbf_executor *e, const node *n, float *out) {
    const nbf_section to = section_of(n, n->axis);
    int64_t filled = 0;
    for (size_t i = 0; i < n->operand_count; i++) {
        const nbf_section from = section_of(nbf_operand(e->graph, n, i), n->axis);
        nbf_copy_section(out, &to, filled, e->operands[i], &from, 0, from.along);
        filled += from.along;
    }
}

static void run_dequantize(const nbf_executor *e, const node *n, float *out) {
    nbf_tensor t = *n->tensor;
    t.scale.data = e->operands[0];
    if (n->operand_count == 2) t.offset.data = e->operands[1];
    nbf_dequantize_checked(&t, NBF_F32, out);
}

static nbf_status run_step(const nbf_executor *e, const step *s, nbf_error *error) {
    const node *n = s->node;
    float *out = nbf_slot_of(e, n)->values;
    for (size_t i = 0; i < n->operand_count; i++)
        e->operands[i] = nbf_slot_of(e, nbf_operand(e->graph, n, i))->values;
    if (s->product.rows) return run_product(e, &s->product, out, error);
    if (n->kind == NBF_NODE_OPAQUE) {
        const nbf_status status = n->run(n->user, e->operands, out);
        return status == NBF_OK
                   ? NBF_OK
                   : NBF_FAIL(error, status, "the opaque op %s failed", nbf_node_label(n));
    }
    const nbf_float_mode host = nbf_float_mode_enter();
    switch (n->kind) {
    case NBF_NODE_DEQUANTIZE: run_dequantize(e, n, out); break;
    case NBF_NODE_SHAPE_OP: run_shape_op(e, n, out); break;
    case NBF_NODE_CAST: run_cast(e, n, out); break;
    case NBF_NODE_SLICE: run_slice(e, n, out); break;
    case NBF_NODE_CONCAT: run_concat(e, n, out); break;
    default: run_elementwise(e, n, out); break;
    }
    nbf_float_mode_leave(host);
    return NBF_OK;
}

static nbf_status check_pointers(const void *const *pointers, size_t count, size_t expected,
                                 const char *name, nbf_error *error) {
    if (count != expected)
        return NBF_FAIL(error, NBF_INVALID, "the graph has %zu %s, not %zu", expected, name, count);
    for (size_t i = 0; i < count; i++)
        if (!pointers || !pointers[i])
            return NBF_FAIL(error, NBF_INVALID, "%s[%zu] is NULL", name, i);
    return NBF_OK;
}

nbf_status nbf_executor_run(nbf_executor *e, const void *const *inputs, size_t input_count,
                            void *const *outputs, size_t output_count, nbf_error *error) {
    NBF_TRY(nbf_require(e, "executor", error));
    NBF_TRY(check_pointers(inputs, input_count, e->inputs.count, "inputs", error));
    NBF_TRY(check_pointers((const void *const *)outputs, output_count, e->output_count, "outputs",
                           error));
    for (size_t i = 0; i < input_count; i++) {
        const node *n = ((const node **)e->inputs.items)[i];
        memcpy(nbf_slot_of(e, n)->values, inputs[i], nbf_value_bytes(n));
    }
    for (size_t i = 0; i < e->steps.count; i++) {
        const step *s = (const step *)e->steps.items + i;
        NBF_TRY_IN(run_step(e, s, error), error, "node %s", s->node->name);
    }
    for (size_t i = 0; i < output_count; i++) {
        const node *n = nbf_node_at(e->graph, ((const nbf_value *)e->graph->outputs.items)[i]);
        memcpy(outputs[i], nbf_slot_of(e, n)->values, nbf_value_bytes(n));
    }
    return NBF_OK;
}
