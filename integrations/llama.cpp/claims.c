#include "integrations/llama.cpp/claims.h"

#include "integrations/llama.cpp/cpu.h"
#include "integrations/llama.cpp/weights.h"

static bool is_matrix(const ggml_tensor *t) { return t->ne[2] == 1 && t->ne[3] == 1; }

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

bool nibfold_can_multiply(const ggml_tensor *node) {
    const ggml_tensor *w = node->src[0], *x = node->src[1];
    if (has_parameters_from(node, 4)) return false; /* those before are hints */
    if (!is_whole_rows(w) || node->type != GGML_TYPE_F32 || !ggml_is_contiguous(node)) return false;
    if (node->op == ggml.get_rows) return is_matrix(w) && ggml_is_vector(x);
    if (x->type != GGML_TYPE_F32 || x->nb[0] != sizeof(float)) return false;
    return node->op == ggml.mul_mat ? steps_by_rows(x, 1) : can_route(node);
}

bool runs_on_packed(const ggml_tensor *node) {
    return (is_product(node) || node->op == ggml.get_rows) && is_packed(node->src[0]) &&
           nibfold_can_multiply(node);
}

/* The rows of a last, short group are slow, so they must be a small share. With NUMA, ggml gives
 * each thread the same rows every time, whose pages are then on its node. For a prompt, ggml
 * is twice as fast as we are on dense rows in place. */
bool lies_in_place(const ggml_tensor *node) {
    if (!is_product(node)) return false;
    const ggml_tensor *w = node->src[0], *root = root_of(w);
    return is_packable(root) && !is_half(root->type) && !is_ours(w) && !root->extra &&
           (!root->buffer || ggml_backend_buffer_is_host(root->buffer)) &&
           (w->ne[1] % NBF_ROW_GROUP == 0 || w->ne[1] > 32 * NBF_ROW_GROUP) &&
           nibfold_can_multiply(node) && (chosen.pack != PACK_AUTO || !cpu_is_numa());
}

/* On Zen 3, ggml multiplies one row by ternary blocks as fast, or up to a third faster. */
bool runs_in_place(const ggml_tensor *node) {
    enum { TQ1_0 = 34, TQ2_0 = 35, Q2_0 = 42, LEAST_ROWS = 4 };
    if (!lies_in_place(node)) return false;
    const ggml_tensor *w = node->src[0];
    const int type = (int)w->type;
    return (type != TQ1_0 && type != TQ2_0 && type != Q2_0) ||
           ggml_nrows(node) >= LEAST_ROWS * w->ne[2] * w->ne[3];
}

/* Whether it could run at any time after its input is ready. */
static bool can_move(const ggml_tensor *node) {
    if (!runs_in_place(node)) return runs_on_packed(node);
    ggml_backend_buffer_t buffer = root_of(node->src[0])->buffer;
    return buffer && ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

bool share_input(const ggml_tensor *a, const ggml_tensor *b) {
    return is_product(a) && a->op == b->op && a->src[1] == b->src[1] && a->src[2] == b->src[2] &&
           a->src[0]->ne[2] == b->src[0]->ne[2] && a->src[0]->ne[3] == b->src[0]->ne[3];
}

static bool writes_in_place(const ggml_tensor *node, const ggml_tensor *t) {
    return t && !moves_nothing(node) && node->view_src == root_of(t);
}

/* llama.cpp puts RoPE between Q and K. A product needs only x and a weight, so it can move up. */
void gather_products(ggml_cgraph *graph) {
    enum { REACH = 32 };
    ggml_tensor **nodes = graph->nodes;
    for (int i = 0; i < graph->n_nodes; i++) {
        if (!can_move(nodes[i])) continue;
        for (int j = i + 1; j < MIN(i + REACH, graph->n_nodes); j++) {
            ggml_tensor *later = nodes[j];
            if (writes_in_place(later, nodes[i]->src[1]) ||
                writes_in_place(later, nodes[i]->src[2]))
                break;
            if (!share_input(nodes[i], later) || !can_move(later) || later->src[0]->view_src)
                continue;
            memmove(nodes + i + 2, nodes + i + 1, (size_t)(j - i - 1) * sizeof *nodes);
            nodes[i + 1] = later;
            break;
        }
    }
}
