#include "integrations/llama.cpp/stream.h"

#include "integrations/llama.cpp/claims.h"
#include "integrations/llama.cpp/cpu.h"
#include "integrations/llama.cpp/steps.h"

#include <stdatomic.h>

typedef struct stream {
    struct ggml_backend backend; /* a copy of the inner one, but for some of its functions */
    ggml_backend_t inner;
    steps *steps;
    bool is_reference;
} stream;

static atomic_int open_streams;

bool any_stream_is_open(void) { return open_streams > 0; }

static enum ggml_status compute(ggml_backend_t backend, ggml_cgraph *graph) {
    const stream *s = (const stream *)backend;
    return run_steps(s->steps, s->inner, graph, s->is_reference);
}

void use_reference(ggml_backend_t backend, bool on) {
    if (backend->iface.graph_compute == compute) ((stream *)backend)->is_reference = on;
    cpu.use_reference(backend, on);
}

/* As ggml's does, a plan shares the graph's nodes. */
static ggml_backend_graph_plan_t make_plan(ggml_backend_t backend, const ggml_cgraph *graph) {
    (void)backend;
    ggml_cgraph *plan = malloc(sizeof *plan);
    if (plan) *plan = *graph;
    return plan;
}

static enum ggml_status compute_plan(ggml_backend_t backend, ggml_backend_graph_plan_t plan) {
    return compute(backend, plan);
}

static void free_plan(ggml_backend_t backend, ggml_backend_graph_plan_t plan) {
    (void)backend;
    free(plan);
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

static void free_stream(ggml_backend_t backend) {
    stream *s = (stream *)backend;
    open_streams--;
    ggml_backend_free(s->inner);
    free_steps(s->steps);
    free(s);
}

ggml_backend_t new_stream(ggml_backend_t inner) {
    stream *s = inner ? malloc(sizeof *s) : NULL;
    steps *made = s ? new_steps() : NULL;
    if (!made) {
        ggml_backend_free(inner);
        free(s);
        return NULL;
    }
    *s = (stream){*inner, inner, made, false};
    s->backend.iface.free = free_stream;
    s->backend.iface.graph_compute = compute;
    s->backend.iface.graph_plan_create = make_plan;
    s->backend.iface.graph_plan_compute = compute_plan;
    s->backend.iface.graph_plan_free = free_plan;
    s->backend.iface.graph_optimize = optimize;
    open_streams++;
    return &s->backend;
}
