/* A graph is handed on to ggml's CPU back end, with a custom op in the place of each list of
 * nibfold's nodes. */
#include "integrations/llama.cpp/stream.h"

#include "integrations/llama.cpp/claims.h"
#include "integrations/llama.cpp/products.h"
#include "integrations/llama.cpp/threads.h"
#include "runtime/pools/crew.h"

typedef struct step {
    ggml_tensor op; /* first, so that the step can be found from it */
    ggml_tensor *nodes[NBF_MAX_LAYERS];
    size_t count;
} step;

typedef struct stream {
    nbf_crew crew; /* the threads that are inside a custom op, with a shift for each step */
    struct ggml_backend backend;
    host host;
    nbf_matmul_args args;
    nbf_status status; /* of the graph that runs */
    /* The graph that is handed on. Both have room for `capacity`. */
    ggml_tensor **nodes;
    step *steps;
    int capacity;
} stream;

/* ggml cannot be stopped from inside an op, so after a failure it is given zeros to go on with. */
static void lead(stream *s, const step *now) {
    nbf_error error = NBF_INIT(nbf_error);
    if (s->status == NBF_OK) {
        s->status = compute_nodes(now->nodes, now->count, &s->args, &error);
        if (s->status == NBF_OK) return;
        GGML_LOG_ERROR(NAME ": %s: %s\n", now->op.name, error.message);
    }
    for (size_t i = 0; i < now->count; i++)
        memset(now->nodes[i]->data, 0, ggml_nbytes(now->nodes[i]));
}

static void run_step(ggml_tensor *op, int thread, int threads, void *context) {
    stream *s = context;
    const step *now = (const step *)op;
    if (thread > 0) {
        if (thread < crew_size(threads)) nbf_crew_serve(&s->crew, (int)(now - s->steps));
        return;
    }
    s->args.threads = crew_size(threads);
    lead(s, now);
    nbf_crew_end_shift(&s->crew);
}

static void start_step(stream *s, step *fresh, ggml_tensor *node) {
    const struct ggml_custom_op_params params = {run_step, GGML_N_TASKS_MAX, s};
    fresh->op = *node;
    fresh->op.op = GGML_OP_CUSTOM;
    memcpy(fresh->op.op_params, &params, sizeof params);
    fresh->nodes[0] = node;
    fresh->count = 1;
}

static bool make_room(stream *s, int nodes) {
    if (nodes <= s->capacity) return true;
    free(s->nodes);
    free(s->steps);
    s->nodes = malloc((size_t)nodes * sizeof(ggml_tensor *));
    s->steps = malloc((size_t)nodes * sizeof(step));
    s->capacity = s->nodes && s->steps ? nodes : 0;
    return s->capacity > 0;
}

/* Returns the number of nodes that it leaves in s->nodes. */
static int replace_nodes(stream *s, const ggml_cgraph *graph) {
    int count = 0;
    step *next = s->steps, *open = NULL;
    for (int i = 0; i < graph->n_nodes; i++) {
        ggml_tensor *node = graph->nodes[i];
        if (ggml_op_is_empty(node->op)) continue;
        const bool runs = node->flags & GGML_TENSOR_FLAG_COMPUTE && !ggml_is_empty(node);
        if (!runs || !is_for_nibfold(node)) {
            if (runs) s->nodes[count++] = node;
            open = NULL; /* results before this node may share memory with those after it */
        } else if (open && open->count < NBF_MAX_LAYERS && share_input(open->nodes[0], node)) {
            open->nodes[open->count++] = node;
        } else {
            open = next++;
            start_step(s, open, node);
            s->nodes[count++] = &open->op;
        }
    }
    return count;
}

static enum ggml_status compute(ggml_backend_t backend, ggml_cgraph *graph) {
    stream *s = backend->context;
    if (!make_room(s, graph->n_nodes)) return GGML_STATUS_ALLOC_FAILED;
    ggml_cgraph handed_on = *graph;
    handed_on.n_nodes = replace_nodes(s, graph);
    handed_on.nodes = s->nodes;
    s->crew.shifts_ended = 0;
    s->status = NBF_OK;
    const enum ggml_status status = ggml_backend_graph_compute(s->host.cpu, &handed_on);
    if (s->status == NBF_OK) return status;
    return s->status == NBF_NO_MEMORY ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
}

#ifdef OPTIMIZE_HAS_PARAMS
static void optimize(ggml_backend_t backend, ggml_cgraph *graph,
                     struct ggml_backend_graph_optimize_params *params) {
    (void)params;
#else
static void optimize(ggml_backend_t backend, ggml_cgraph *graph) {
#endif
    (void)backend;
    gather_products(graph);
}

static const char *get_name(ggml_backend_t backend) {
    (void)backend;
    return NAME;
}

static void free_stream(ggml_backend_t backend) {
    stream *s = backend->context;
    close_host(&s->host);
    nbf_free(s->args.workspace);
    free(s->nodes);
    free(s->steps);
    free(s);
}

ggml_backend_t new_stream(ggml_backend_dev_t device) {
    static ggml_guid guid = {0x5e, 0x1b, 0xf0, 0x1d, 0x83, 0xc4, 0x4a, 0x27,
                             0x9d, 0x60, 0x3f, 0xb2, 0x71, 0xe8, 0x0c, 0x95};
    stream *s = aligned_alloc(_Alignof(stream), sizeof *s);
    if (!s) return NULL;
    *s = (stream){.crew = NBF_NEW_CREW,
                  .backend = {.guid = &guid,
                              .iface = {.get_name = get_name,
                                        .free = free_stream,
                                        .graph_compute = compute,
                                        .graph_optimize = optimize},
                              .device = device,
                              .context = s},
                  .args = {.size = sizeof s->args,
                           .precision = chosen.precision,
                           .isa = chosen.isa,
                           .parallel_for = nbf_crew_run,
                           .pool = &s->crew,
                           .flags = NBF_MATMUL_SUPER_BLOCKS}};
    if (open_host(&s->host)) return &s->backend;
    free(s);
    return NULL;
}

void set_stream_threads(ggml_backend_t backend, int count) {
    set_host_threads(&((stream *)backend->context)->host, count);
}
