#include "tests/support/graphs.h"

#include "tests/support/compact.h"
#include "tests/support/files.h"

nbf_graph *graph;

static const void *inputs[64];
static nbf_value outputs[64];
static size_t input_count, output_count;

void new_graph(void) {
    nbf_graph_destroy(graph);
    OK(nbf_graph_create(&graph, &error));
    input_count = output_count = 0;
}

static void *small_values(nbf_type type, int64_t count, bool powers) {
    void *stream = scratch(byte_count(type, count));
    const float choices[] = {1, -1, 2, 0.5f};
    const int lowest = type == NBF_U4 || type == NBF_U8 ? 0 : -2;
    for (int64_t i = 0; i < count; i++)
        set_element(type, stream, i, powers ? PICK(choices) : (float)(lowest + random_below(4)));
    return stream;
}

nbf_tensor dyadic_tensor(nbf_type type, dense shape) {
    nbf_tensor t = {.size = sizeof t, .type = type, .rank = shape.rank};
    memcpy(t.shape, shape.shape, sizeof t.shape);
    t.data = small_values(type, element_count(&t), false);
    if (nbf_type_bits(type) > 8) return t;
    t.scale.type = PICK(float_types);
    for (int axis = 0; axis < t.rank; axis++) t.scale.block[axis] = random_below(3);
    t.scale.data = small_values(t.scale.type, block_count(&t, &t.scale), true);
    t.offset_kind = (nbf_offset_kind)random_below(3);
    if (!t.offset_kind) return t;
    t.offset = t.scale;
    t.offset.type = (nbf_type)(1 + random_below(7));
    t.offset.data = small_values(t.offset.type, block_count(&t, &t.offset), false);
    return t;
}

static bool is_small(float value, int least, int most) {
    return value == floorf(value) && fabsf(value) >= (float)least && fabsf(value) <= (float)most;
}

/* Redraws a stream until it holds whole numbers whose sizes are from `least` to `most`. */
static void make_small(nbf_type type, const void *stream, int64_t count, int least, int most) {
    for (int64_t i = 0; i < count; i++) {
        while (!is_small(get_element(type, stream, i), least, most)) {
            if (nbf_type_bits(type) > 8)
                set_element(type, (void *)stream, i, (float)(random_below(7) - 3));
            else
                set_raw(type, (void *)stream, i, (uint32_t)random_bits());
        }
    }
}

nbf_tensor dyadic_compact(dense shape) {
    nbf_tensor t = {.rank = shape.rank};
    memcpy(t.shape, shape.shape, sizeof t.shape);
    fill_compact(&t, any_block);
    if (!t.table.type) make_small(t.type, t.data, element_count(&t), 0, 3);
    const nbf_grid *grids[] = GRIDS_OF(&t);
    for (size_t i = 0; i < NBF_COUNT(grids); i++) {
        const nbf_grid *g = grids[i];
        const bool super = g == &t.super_scale || g == &t.super_offset;
        if (g->type)
            make_small(g->type, g->data, entry_count(&t, g), super || g == &t.scale, super ? 1 : 2);
    }
    return t;
}

#define BUILD(function, ...) \
    nbf_value made = 0; \
    OK(function(graph, name, __VA_ARGS__, &made, &error)); \
    return made

nbf_value input(const char *name, dense d) {
    assert_true(input_count < NBF_COUNT(inputs));
    inputs[input_count++] = d.values ? d.values : small_values(NBF_F32, dense_count(&d), false);
    BUILD(nbf_graph_input, d.rank, d.shape);
}

nbf_value constant(const char *name, nbf_tensor t) { BUILD(nbf_graph_constant, &t); }
nbf_value shape_op(const char *name, nbf_value x, nbf_shape_op op) {
    BUILD(nbf_graph_shape_op, x, &op);
}
nbf_value transposed(const char *name, nbf_value matrix) {
    return shape_op(name, matrix, OP(NBF_TRANSPOSE, -1, 0));
}

nbf_value cast(const char *name, nbf_value x, nbf_type type) { BUILD(nbf_graph_cast, x, type); }

nbf_value slice(const char *name, nbf_value x, int axis, int64_t first, int64_t count) {
    BUILD(nbf_graph_slice, x, axis, first, count);
}
nbf_value concat(const char *name, nbf_value x, nbf_value y, int axis) {
    BUILD(nbf_graph_concat, (nbf_value[]){x, y}, 2, axis);
}
nbf_value linear(const char *name, nbf_value x, nbf_value weight, nbf_value bias) {
    BUILD(nbf_graph_linear, x, weight, bias);
}
nbf_value add(const char *name, nbf_value x, nbf_value y) { BUILD(nbf_graph_add, x, y); }
nbf_value sub(const char *name, nbf_value x, nbf_value y) { BUILD(nbf_graph_sub, x, y); }

nbf_value matmul(const char *name, nbf_value x, nbf_value y, bool transpose_x, bool transpose_y) {
    BUILD(nbf_graph_matmul, x, y, transpose_x, transpose_y);
}

static nbf_status run_magnitude(void *count, const float *const *operands, float *result) {
    for (int64_t i = 0; i < *(const int64_t *)count; i++) result[i] = fabsf(operands[0][i]);
    return NBF_OK;
}

nbf_value magnitude(const char *name, nbf_value x) {
    const nbf_node operand = describe(x);
    const int64_t count = count_of(x);
    nbf_opaque op = {.size = sizeof op,
                     .label = "abs",
                     .operands = &x,
                     .operand_count = 1,
                     .rank = operand.rank,
                     .user = shifted(&count, sizeof count, 0),
                     .run = run_magnitude};
    memcpy(op.shape, operand.shape, sizeof op.shape);
    BUILD(nbf_graph_opaque, &op);
}

nbf_value output(nbf_value value) {
    assert_true(output_count < NBF_COUNT(outputs));
    OK(nbf_graph_output(graph, value, &error));
    return outputs[output_count++] = value;
}

nbf_node describe(nbf_value value) {
    nbf_node node = NBF_INIT(nbf_node);
    OK(nbf_graph_describe(graph, value, &node, &error));
    return node;
}

nbf_tensor tensor_of(nbf_value value) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_graph_tensor(graph, value, &t, &error));
    return t;
}

int64_t count_of(nbf_value value) {
    const nbf_node node = describe(value);
    int64_t count = 1;
    for (int axis = 0; axis < node.rank; axis++) count *= node.shape[axis];
    return count;
}

char *graph_text(nbf_graph_format format) {
    size_t bytes = 0;
    OK(nbf_graph_print(graph, format, NULL, 0, &bytes, &error));
    char *text = scratch(bytes);
    OK(nbf_graph_print(graph, format, text, bytes, NULL, &error));
    return text;
}

dense run_graph(bool direct) {
    dense all = {.rank = 1};
    void *places[NBF_COUNT(outputs)];
    for (size_t i = 0; i < output_count; i++) all.shape[0] += count_of(outputs[i]);
    float *next = all.values = scratch((size_t)all.shape[0] * sizeof(float));
    for (size_t i = 0; i < output_count; next += count_of(outputs[i++])) places[i] = next;
    const nbf_executor_options options = {.size = sizeof options, .direct = direct, .threads = 1};
    nbf_executor *e = NULL;
    OK(nbf_executor_create(graph, &options, &e, &error));
    for (int run = 0; run < 2; run++)
        OK(nbf_executor_run(e, inputs, input_count, places, output_count, &error));
    nbf_executor_destroy(e);
    return all;
}

static char *findings(void) {
    char *lines = text_of("%s", "");
    for (size_t i = 0; i < nbf_graph_finding_count(graph); i++) {
        nbf_finding f = NBF_INIT(nbf_finding);
        OK(nbf_graph_finding(graph, i, &f, &error));
        lines = text_of("%s%s%s %s\n", lines, f.rewrote ? "+" : "!", nbf_pass_name(f.pass), f.text);
    }
    return lines;
}

char *run_exactly(const nbf_pass *passes, size_t count) {
    const char *original = graph_text(NBF_GRAPH_TEXT);
    const dense before = run_graph(random_below(2));
    OK(nbf_graph_optimize(graph, passes, count, &error));
    char *first = findings();
    const char *optimized = graph_text(NBF_GRAPH_TEXT);
    const dense after = run_graph(random_below(2));
    for (int64_t i = 0; i < before.shape[0]; i++)
        CHECK(after.values[i] == before.values[i], "output %" PRId64 " went from %g to %g:\n%s\n%s",
              i, before.values[i], after.values[i], original, optimized);
    OK(nbf_graph_optimize(graph, passes, count, &error));
    assert_string_equal(graph_text(NBF_GRAPH_TEXT), optimized);
    assert_null(strchr(findings(), '+'));
    return first;
}

char *optimize_exactly(void) { return run_exactly(NULL, 0); }
