#include "integrations/llama.cpp/steps.h"

#include "integrations/llama.cpp/attention.h"
#include "integrations/llama.cpp/claims.h"
#include "integrations/llama.cpp/delta.h"
#include "integrations/llama.cpp/products.h"
#include "integrations/llama.cpp/report.h"
#include "integrations/llama.cpp/system/system.h"
#include "integrations/llama.cpp/weights.h"

typedef struct step {
    ggml_tensor op; /* first, so that the step can be found from it */
    compute_fn *compute;
    ggml_tensor *nodes[NBF_MAX_LAYERS + 1];
    size_t count;
    int shift; /* of the crew */
} step;

struct steps {
    workshop shop;
    /* Not nbf_usable_cores: under a quota, a thread that is left out spends it spinning in ggml. */
    int cores;
    tally tally;
    nbf_status status; /* of the graph that runs */
    /* The graph that is handed on. Both have room for `capacity`. */
    ggml_tensor **nodes;
    step *made;
    int capacity, node_count, made_count, shifts;
};

steps *new_steps(void) {
    steps *s = nbf_allocate(sizeof *s);
    if (s) *s = (steps){.shop.crew = NBF_NEW_CREW, .cores = machine_cores()};
    return s;
}

void free_steps(steps *s) {
    report(&s->tally);
    nbf_free(s->shop.workspace);
    free(s->nodes);
    free(s->made);
    nbf_free(s);
}

/* ggml cannot be stopped from inside an op, so after a failure it is given zeros to go on with. */
static void lead(steps *s, const step *now) {
    nbf_error error = NBF_INIT(nbf_error);
    if (s->status == NBF_OK) {
        s->status = now->compute(now->nodes, &s->shop, &error);
        if (s->status == NBF_OK) return;
        LOG_ERROR("%s: %s\n", now->op.name, error.message);
    }
    for (size_t i = 0; i < now->count; i++)
        memset(now->nodes[i]->data, 0, ggml_nbytes(now->nodes[i]));
}

static void run_step(ggml_tensor *op, int thread, int threads, void *context) {
    steps *s = context;
    const step *now = (const step *)op;
    const int crew = s->cores > 0 && s->cores < threads ? s->cores : threads;
    if (thread > 0) {
        if (thread < crew) nbf_crew_serve(&s->shop.crew, now->shift);
        return;
    }
    s->shop.threads = crew;
    lead(s, now);
    nbf_crew_end_shift(&s->shop.crew);
}

static step *add_step(steps *s, ggml_tensor *node, compute_fn *compute) {
    const struct ggml_custom_op_params params = {run_step, GGML_N_TASKS_MAX, s};
    step *fresh = &s->made[s->made_count++];
    *fresh = (step){*node, compute, {node}, 1, s->shifts++};
    fresh->op.op = ggml.custom;
    memcpy(fresh->op.op_params, &params, sizeof params);
    s->nodes[s->node_count++] = &fresh->op;
    return fresh;
}

static ggml_tensor *copy_of(steps *s, const ggml_tensor *t) {
    return memcpy(&s->made[s->made_count++].op, t, sizeof *t);
}

static int packed_sources(const ggml_tensor *node) {
    int count = 0;
    for (int i = 0; i < GGML_MAX_SRC; i++) count += node->src[i] && is_packed(node->src[i]);
    return count;
}

/* ggml gets a copy of the node, whose packed sources have been read back. */
static bool add_for_ggml(steps *s, ggml_tensor *node) {
    if (is_packed(node)) {
        LOG_ERROR("%s would change weights that are packed\n", node->name);
        s->status = NBF_UNSUPPORTED;
        return false;
    }
    if (packed_sources(node)) node = copy_of(s, node);
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        if (!node->src[i] || !is_packed(node->src[i])) continue;
        node->src[i] = copy_of(s, node->src[i]);
        if (!read_back(node->src[i])) {
            s->status = NBF_NO_MEMORY;
            return false;
        }
    }
    s->nodes[s->node_count++] = node;
    return true;
}

static bool will_run(const ggml_tensor *node) {
    return !moves_nothing(node) && (node->flags & ggml.compute_flag) == ggml.compute_flag &&
           !ggml_is_empty(node);
}

static bool make_ready(steps *s, const ggml_cgraph *graph) {
    int needed = graph->n_nodes;
    for (int i = 0; i < graph->n_nodes; i++)
        if (will_run(graph->nodes[i])) needed += packed_sources(graph->nodes[i]);
    s->node_count = s->made_count = s->shifts = s->shop.crew.shifts_ended = 0;
    s->status = NBF_OK;
    if (needed <= s->capacity) return true;
    free(s->nodes);
    free(s->made);
    s->nodes = malloc((size_t)needed * sizeof(ggml_tensor *));
    s->made = malloc((size_t)needed * sizeof(step));
    s->capacity = s->nodes && s->made ? needed : 0;
    if (!s->capacity) s->status = NBF_NO_MEMORY;
    return s->capacity > 0;
}

/* NULL if it is for ggml. */
static compute_fn *way_to_compute(const ggml_tensor *node) {
    if (packed_sources(node)) return NULL;
    if (takes_attention(node)) return compute_attention;
    return takes_delta_net(node) ? compute_delta_net : NULL;
}

static bool replace_nodes(steps *s, const ggml_cgraph *graph, bool only_weights) {
    step *list = NULL;
    for (int i = 0; i < graph->n_nodes; i++) {
        ggml_tensor *node = graph->nodes[i];
        if (moves_nothing(node)) continue;
        if (will_run(node) && (runs_on_packed(node) || (!only_weights && runs_in_place(node)))) {
            if (list && list->count < NBF_MAX_LAYERS && share_input(list->nodes[0], node))
                list->nodes[list->count++] = node;
            else
                list = add_step(s, node, compute_on_weights);
            continue;
        }
        list = NULL; /* results before this node may share memory with those after it */
        if (!will_run(node)) continue;
        compute_fn *compute = only_weights ? NULL : way_to_compute(node);
        if (compute)
            add_step(s, node, compute);
        else if (!add_for_ggml(s, node))
            return false;
    }
    return true;
}

enum ggml_status run_steps(steps *s, ggml_backend_t cpu, ggml_cgraph *graph, bool only_weights) {
    if (make_ready(s, graph) && replace_nodes(s, graph, only_weights)) {
        union {
            ggml_cgraph graph;
            record room;
        } handed_on;
        memcpy(&handed_on, graph, ggml.graph_bytes);
        handed_on.graph.n_nodes = s->node_count;
        handed_on.graph.nodes = s->nodes;
        if (!only_weights) count_weights(&s->tally, graph);
        const enum ggml_status status = ggml_backend_graph_compute_async(cpu, &handed_on.graph);
        if (s->status == NBF_OK) return status;
    }
    return s->status == NBF_NO_MEMORY ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
}
