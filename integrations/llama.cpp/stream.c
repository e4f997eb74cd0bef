#include "integrations/llama.cpp/stream.h"

#include "integrations/llama.cpp/claims.h"
#include "integrations/llama.cpp/cpu.h"
#include "integrations/llama.cpp/steps.h"

#include <stdatomic.h>

typedef struct stream {
    record backend; /* a copy of the inner one, but for some of its functions */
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
    if (*member_of(backend, BACKEND_COMPUTE) == AS_ADDRESS(compute))
        ((stream *)backend)->is_reference = on;
    cpu.use_reference(backend, on);
}

/* As ggml's does, a plan shares the graph's nodes. */
static void *make_plan(ggml_backend_t backend, const ggml_cgraph *graph) {
    (void)backend;
    void *plan = malloc(ggml.graph_bytes);
    return plan ? memcpy(plan, graph, ggml.graph_bytes) : NULL;
}

static enum ggml_status compute_plan(ggml_backend_t backend, void *plan) {
    return compute(backend, plan);
}

static void free_plan(ggml_backend_t backend, void *plan) {
    (void)backend;
    free(plan);
}

static void optimize(ggml_backend_t backend, ggml_cgraph *graph) {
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
    *s = (stream){.inner = inner, .steps = made};
    memcpy(&s->backend, inner,
           (size_t)((char *)(member_of(inner, BACKEND_CONTEXT) + 1) - (char *)inner));
    *member_of(&s->backend, BACKEND_FREE) = AS_ADDRESS(free_stream);
    *member_of(&s->backend, BACKEND_COMPUTE) = AS_ADDRESS(compute);
    *member_of(&s->backend, BACKEND_MAKE_PLAN) = AS_ADDRESS(make_plan);
    *member_of(&s->backend, BACKEND_COMPUTE_PLAN) = AS_ADDRESS(compute_plan);
    *member_of(&s->backend, BACKEND_FREE_PLAN) = AS_ADDRESS(free_plan);
    *member_of(&s->backend, BACKEND_OPTIMIZE) = AS_ADDRESS(optimize);
    open_streams++;
    return &s->backend;
}
