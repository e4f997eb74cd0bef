/* A graph as text or as Graphviz DOT. */
#include "fold/graph.h"

/* Counts every byte, and stores them if it has a buffer. */
typedef struct writer {
    char *out;
    size_t used;
    bool dot;
} writer;

static void put_text(writer *w, const char *text, size_t length) {
    if (w->out) memcpy(w->out + w->used, text, length);
    w->used += length;
}

NBF_PRINTF(2, 3) static void put(writer *w, const char *format, ...) {
    char text[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    put_text(w, text, strlen(text));
}

static void put_name(writer *w, const char *name) {
    char printable[1024];
    nbf_escape(printable, sizeof printable, name);
    for (const char *c = printable; *c; c++) {
        if (w->dot && (*c == '"' || *c == '\\')) put(w, "\\");
        put_text(w, c, 1);
    }
}

static void put_details(writer *w, const node *n) {
    const nbf_tensor *t = n->tensor;
    if (t) put(w, " %s", nbf_type_name(t->type));
    if (t && t->scale.type) put(w, " blocks %s", nbf_format_list(t->scale.block, t->rank).text);
    if (t && t->offset_kind) put(w, " with offsets");
    if (t && (t->super_scale.type || t->super_offset.type)) put(w, " in two levels");
    if (t && t->table.type) put(w, " tables %s", nbf_format_list(t->table.block, t->rank).text);
    if (t && t->vector_length) put(w, " vectors of %d along %d", t->vector_length, t->vector_axis);
    if (n->kind == NBF_NODE_SHAPE_OP)
        put(w, " %s", nbf_format_list(n->op.args, (int)n->op.count).text);
    if (n->kind == NBF_NODE_CAST) put(w, " to %s", nbf_type_name(n->type));
    if (n->kind == NBF_NODE_SLICE)
        put(w, " [%" PRId64 ", %" PRId64 ")", n->first, n->first + nbf_range_of(n).count);
    if (n->kind == NBF_NODE_SLICE || n->kind == NBF_NODE_CONCAT) put(w, " along %d", n->axis);
    if (n->transpose[0]) put(w, " transpose_x");
    if (n->transpose[1]) put(w, " transpose_y");
}

static void put_line(writer *w, const nbf_graph *g, const node *n) {
    put_name(w, n->name);
    put(w, ": %s = ", NBF_SHAPE_TEXT(&n->dims));
    put_name(w, nbf_node_label(n));
    for (size_t i = 0; i < n->operand_count; i++) {
        put(w, i ? ", " : "(");
        put_name(w, nbf_operand(g, n, i)->name);
    }
    if (n->operand_count) put(w, ")");
    put_details(w, n);
    put(w, n->is_output ? " -> output\n" : "\n");
}

static void put_box(writer *w, const node *n) {
    const char *colour = n->tensor                                                 ? "#fff3c4"
                         : n->kind == NBF_NODE_INPUT || n->kind == NBF_NODE_OPAQUE ? "#eeeeee"
                                                                                   : "#dbeafe";
    put(w, "  n%zu [fillcolor=\"%s\"%s label=\"", nbf_index_of(n->value), colour,
        n->is_output ? " peripheries=2" : "");
    put_name(w, n->name);
    put(w, " %s\\n", NBF_SHAPE_TEXT(&n->dims));
    put_name(w, nbf_node_label(n));
    put_details(w, n);
    put(w, "\"];\n");
    const bool ordered = n->kind == NBF_NODE_MATMUL || n->kind == NBF_NODE_SUB;
    for (size_t i = 0; i < n->operand_count; i++) {
        put(w, "  n%zu -> n%zu", nbf_index_of(n->operands[i]), nbf_index_of(n->value));
        if (ordered) put(w, " [label=\" %c\"]", i ? 'y' : 'x');
        if (n->kind == NBF_NODE_CONCAT) put(w, " [label=\" %zu\"]", i);
        put(w, ";\n");
    }
}

static void put_graph(writer *w, const nbf_graph *g) {
    if (w->dot)
        put(w, "digraph {\n  node [shape=box style=\"rounded,filled\" fontname=Helvetica "
               "fontsize=11];\n"
               "  edge [fontname=Helvetica fontsize=10];\n");
    for (const node *n = g->first; n; n = n->next) {
        if (w->dot)
            put_box(w, n);
        else
            put_line(w, g, n);
    }
    if (w->dot) put(w, "}\n");
    put_text(w, "", 1);
}

nbf_status nbf_graph_print(const nbf_graph *graph, nbf_graph_format format, char *out, size_t bytes,
                           size_t *needed, nbf_error *error) {
    NBF_TRY(nbf_require(graph, "graph", error));
    if ((unsigned)format > NBF_GRAPH_DOT)
        return NBF_FAIL(error, NBF_INVALID, "%d is not a graph format", (int)format);
    writer count = {.dot = format == NBF_GRAPH_DOT};
    put_graph(&count, graph);
    if (out && bytes < count.used)
        return NBF_FAIL(error, NBF_INVALID, "out has %zu bytes, but the text takes %zu", bytes,
                        count.used);
    if (out) put_graph(&(writer){.out = out, .dot = count.dot}, graph);
    if (needed) *needed = count.used;
    return NBF_OK;
}
