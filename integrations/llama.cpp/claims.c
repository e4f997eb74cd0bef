#include "integrations/llama.cpp/claims.h"

#include "integrations/llama.cpp/weights.h"

#include <stdio.h>

static bool is_matrix(const ggml_tensor *t) { return t->ne[2] == 1 && t->ne[3] == 1; }

static bool is_product(const ggml_tensor *node) {
    return node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
}

/* Each of its matrices must be a run of the whole rows that were packed. */
static bool is_whole_rows(const ggml_tensor *w) {
    const ggml_tensor *root = root_of(w);
    const size_t row = root->nb[1];
    return w->type == root->type && w->ne[0] == root->ne[0] && w->nb[0] == root->nb[0] &&
           w->nb[1] == row && w->nb[2] % row == 0 && w->nb[3] % row == 0 && w->view_offs % row == 0;
}

static bool has_f32_rows(const ggml_tensor *t) {
    return t->type == GGML_TYPE_F32 && t->nb[0] == sizeof(float) && t->nb[1] % sizeof(float) == 0 &&
           (t->ne[1] == 1 || t->nb[1] >= (size_t)t->ne[0] * sizeof(float));
}

static bool can_route(const ggml_tensor *node) {
    const ggml_tensor *w = node->src[0], *x = node->src[1], *ids = node->src[2];
    const bool per_token =
        x->ne[1] == 1 && (x->ne[2] == 1 || x->nb[2] >= (size_t)x->ne[0] * sizeof(float));
    const bool per_choice = x->ne[1] == ids->ne[0] && x->nb[2] == x->nb[1] * (size_t)x->ne[1];
    return (per_token || per_choice) && ggml_is_contiguous(w) && ids->nb[0] == sizeof(int32_t);
}

static bool nibfold_can(const ggml_tensor *node) {
    const ggml_tensor *w = node->src[0], *x = node->src[1];
    if (!is_whole_rows(w) || node->type != GGML_TYPE_F32 || !ggml_is_contiguous(node)) return false;
    if (node->op == GGML_OP_GET_ROWS) return is_matrix(w) && ggml_is_vector(x);
    return has_f32_rows(x) && (node->op == GGML_OP_MUL_MAT || can_route(node));
}

bool is_for_nibfold(const ggml_tensor *node) {
    if (is_product(node) && !is_ours(node->src[0]) && node->src[0]->buffer &&
        node->src[0]->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
        node->src[0]->type == GGML_TYPE_F32)
        return false;
    if (is_product(node)) return would_pack(root_of(node->src[0]));
    return node->op == GGML_OP_GET_ROWS && is_packed(node->src[0]);
}

/* Taking the embedding keeps a model that ties it to the output layer from having two copies. The
 * matrices of a stack, as in latent attention, are too small to share out one at a time. */
static const char *reason_to_leave(const ggml_tensor *op) {
    const ggml_tensor *w = op->src[0];
    if (!would_pack(w)) return "its type";
    if (op->op != GGML_OP_MUL_MAT_ID && !is_matrix(w)) return "its shape";
    return nibfold_can(op) ? NULL : "its use";
}

bool wants_weight(const ggml_tensor *op) {
    const bool embedding =
        op->op == GGML_OP_GET_ROWS && strcmp(op->src[0]->name, "token_embd.weight") == 0;
    if (!is_product(op) && !embedding) return false;
    const char *reason = reason_to_leave(op);
    if (reason && chosen.log)
        fprintf(stderr, NAME ": %s (%s) is left to ggml, for %s\n", op->src[0]->name,
                ggml_type_name(op->src[0]->type), reason);
    return !reason;
}

/* The small ops that lie between products. ggml still computes them, but within our part of the
 * graph, so that the threads are not stopped and started around each product. */
static bool is_light(const ggml_tensor *node) {
    switch (node->op) {
    case GGML_OP_ADD:
    case GGML_OP_ADD_ID:
    case GGML_OP_ARGSORT:
    case GGML_OP_CLAMP:
    case GGML_OP_DIV:
    case GGML_OP_GET_ROWS:
    case GGML_OP_GLU:
    case GGML_OP_MUL:
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM:
    case GGML_OP_ROPE:
    case GGML_OP_SCALE:
    case GGML_OP_SET_ROWS:
    case GGML_OP_SOFT_MAX:
    case GGML_OP_SUM_ROWS:
    case GGML_OP_UNARY: return true;
    case GGML_OP_MUL_MAT:
        return node->src[0]->buffer &&
               node->src[0]->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
               node->src[0]->type == GGML_TYPE_F32;
    default: return false;
    }
}

static bool cpu_can(const ggml_tensor *node) {
    for (int i = 0; i < GGML_MAX_SRC; i++)
        if (node->src[i] && is_packed(node->src[i])) return false;
    return !is_packed(node) && ggml_backend_dev_supports_op(
                                   ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU), node);
}

bool claims(const ggml_tensor *node) {
    if (ggml_op_is_empty(node->op)) return true;
    if (is_for_nibfold(node))
        return (is_ours(node->src[0]) || !root_of(node->src[0])->buffer) && nibfold_can(node);
    if (node->src[0] && is_ours(node->src[0])) return cpu_can(node);
    return !getenv("X_NOLIGHT") && is_light(node) && anything_is_packed() && cpu_can(node);
}

bool share_input(const ggml_tensor *a, const ggml_tensor *b) {
    return is_product(a) && a->op == b->op && a->src[1] == b->src[1] && a->src[2] == b->src[2] &&
           a->src[0]->ne[2] == b->src[0]->ne[2] && a->src[0]->ne[3] == b->src[0]->ne[3];
}

static bool writes_in_place(const ggml_tensor *node, const ggml_tensor *t) {
    return t && !ggml_op_is_empty(node->op) && node->view_src == root_of(t);
}

/* llama.cpp puts RoPE between Q and K. A product can move up, since it needs only x and a weight.
 */
void gather_products(ggml_cgraph *graph) {
    enum { REACH = 32 };
    ggml_tensor **nodes = graph->nodes;
    for (int i = 0; i < graph->n_nodes; i++) {
        if (!is_for_nibfold(nodes[i])) continue;
        for (int j = i + 1; j < MIN(i + REACH, graph->n_nodes); j++) {
            ggml_tensor *later = nodes[j];
            if (writes_in_place(later, nodes[i]->src[1]) ||
                writes_in_place(later, nodes[i]->src[2]))
                break;
            if (!share_input(nodes[i], later) || !is_for_nibfold(later) || later->src[0]->view_src)
                continue;
            memmove(nodes + i + 2, nodes + i + 1, (size_t)(j - i - 1) * sizeof *nodes);
            nodes[i + 1] = later;
            break;
        }
    }
}
