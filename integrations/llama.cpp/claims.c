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

/* Whether the axis goes from one row of 32-bit elements to a later one. */
static bool steps_by_rows(const ggml_tensor *x, int axis) {
    return x->ne[axis] == 1 ||
           (x->nb[axis] % sizeof(float) == 0 && x->nb[axis] / sizeof(float) >= (size_t)x->ne[0]);
}

static bool can_route(const ggml_tensor *node) {
    const ggml_tensor *w = node->src[0], *x = node->src[1], *ids = node->src[2];
    const bool per_token = x->ne[1] == 1 && steps_by_rows(x, 2);
    const bool per_choice = x->ne[1] == ids->ne[0] && steps_by_rows(x, 1) && x->ne[1] > 1 &&
                            (x->ne[2] == 1 || x->nb[2] == x->nb[1] * (size_t)x->ne[1]);
    return (per_token || per_choice) && ggml_is_contiguous(w) && ids->nb[0] == sizeof(int32_t) &&
           steps_by_rows(ids, 1);
}

static bool nibfold_can(const ggml_tensor *node) {
    const ggml_tensor *w = node->src[0], *x = node->src[1];
    if (!is_whole_rows(w) || node->type != GGML_TYPE_F32 || !ggml_is_contiguous(node)) return false;
    if (node->op == GGML_OP_GET_ROWS) return is_matrix(w) && ggml_is_vector(x);
    if (x->type != GGML_TYPE_F32 || x->nb[0] != sizeof(float)) return false;
    return node->op == GGML_OP_MUL_MAT ? steps_by_rows(x, 1) : can_route(node);
}

bool is_for_nibfold(const ggml_tensor *node) {
    if (is_product(node)) return is_packable(root_of(node->src[0]));
    return node->op == GGML_OP_GET_ROWS && is_packed(node->src[0]);
}

/* Taking the embedding keeps a model that ties it to the output layer from having two copies. The
 * matrices of a stack, as in latent attention, are too small to share out one at a time. */
static const char *reason_to_leave(const ggml_tensor *op) {
    const ggml_tensor *w = op->src[0];
    if (!is_packable(w)) return "its type";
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

static bool is_dense_weight(const ggml_tensor *t) {
    return t->type == GGML_TYPE_F32 && t->buffer &&
           t->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

/* The small ops that lie between products. ggml still computes them, but within our part of the
 * graph, so that its threads are not stopped and started around each product. On Zen 4 that takes a
 * tenth or more off a token of a small model. Attention is not here, since llama.cpp turns off its
 * fused form unless the CPU's own device has it. */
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
    case GGML_OP_MUL_MAT: return is_dense_weight(node->src[0]); /* as a router's is */
    default: return false;
    }
}

static bool cpu_can(const ggml_tensor *node) {
    for (int i = 0; i < GGML_MAX_SRC; i++)
        if (node->src[i] && is_packed(node->src[i])) return false;
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    return !is_packed(node) && ggml_backend_dev_supports_op(cpu, node);
}

/* The scheduler spreads our claims to neighbouring ops, which would take them from a GPU. */
static bool has_gpu(void) {
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU) ||
           ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU);
}

/* A program may ask before its weights have a buffer. A tensor that is in ours and not packed is a
 * LoRA adapter's, which llama.cpp puts beside the weight that it adapts. */
bool claims(const ggml_tensor *node) {
    const ggml_tensor *w = node->src[0];
    if (ggml_op_is_empty(node->op)) return true;
    if (is_for_nibfold(node)) return (is_ours(w) || !root_of(w)->buffer) && nibfold_can(node);
    const bool wanted = (w && is_ours(w)) || (is_light(node) && anything_is_packed() && !has_gpu());
    return wanted && cpu_can(node);
}

bool share_input(const ggml_tensor *a, const ggml_tensor *b) {
    return is_product(a) && a->op == b->op && a->src[1] == b->src[1] && a->src[2] == b->src[2] &&
           a->src[0]->ne[2] == b->src[0]->ne[2] && a->src[0]->ne[3] == b->src[0]->ne[3];
}

static bool writes_in_place(const ggml_tensor *node, const ggml_tensor *t) {
    return t && !ggml_op_is_empty(node->op) && node->view_src == root_of(t);
}

/* llama.cpp puts RoPE between Q and K. A product needs only x and a weight, so it can move up. */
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
