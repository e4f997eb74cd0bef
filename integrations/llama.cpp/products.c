#include "integrations/llama.cpp/products.h"

#include "integrations/llama.cpp/report.h"
#include "integrations/llama.cpp/weights.h"

/* Gives `count` rows of `w`, from its byte `offset` on. A handle made for that is left in `made`.
 */
static nbf_status rows_of(const ggml_tensor *w, size_t offset, int64_t count,
                          const nbf_weights **rows, nbf_weights **made, nbf_error *error) {
    if (!is_ours(w)) {
        NBF_TRY(nbf_weights_borrow_gguf((int)w->type, count, w->ne[0],
                                        (const char *)w->data + offset, (size_t)count * w->nb[1],
                                        made, error));
        *rows = *made;
        return NBF_OK;
    }
    const packed *p = root_of(w)->extra;
    const int64_t first = (int64_t)((w->view_offs + offset) / w->nb[1]);
    if (p->lost) return NBF_FAIL(error, NBF_NO_MEMORY, "memory ran out as %s was loaded", w->name);
    if (!p->weights) return NBF_FAIL(error, NBF_INVALID, "%s was never written", w->name);
    if (count < p->n) NBF_TRY(nbf_weights_view(p->weights, first, count, made, error));
    *rows = *made ? *made : p->weights;
    return NBF_OK;
}

static nbf_status look_up(const ggml_tensor *node, nbf_error *error) {
    const ggml_tensor *ids = node->src[1];
    const nbf_weights *table = NULL;
    nbf_weights *made = NULL;
    nbf_status status = rows_of(node->src[0], 0, node->src[0]->ne[1], &table, &made, error);
    for (size_t i = 0; status == NBF_OK && i < (size_t)ids->ne[0]; i++) {
        const int32_t id = *(const int32_t *)((const char *)ids->data + i * ids->nb[0]);
        status = nbf_weights_read_rows(table, id, 1, NBF_F32, (char *)node->data + i * node->nb[1],
                                       node->nb[1], error);
    }
    nbf_weights_destroy(made);
    return status;
}

static void log_kernel(const ggml_tensor *w, const nbf_layer *layer, const nbf_routing *routing,
                       const nbf_matmul_args *args) {
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    if (is_first_use(root_of(w)) &&
        nbf_matmul_layers_query(layer, 1, routing, args, &plan, NULL) == NBF_OK)
        fprintf(stderr, NAME ": %s (%s) runs on %s\n", root_of(w)->name, ggml_type_name(w->type),
                plan.kernel);
}

/* Products that share their input. Each matrix of x is a batch, unless all can be one. */
typedef struct products {
    ggml_tensor *const *nodes;
    size_t count;
    const nbf_routing *routing;
    nbf_matmul_args args;
    int64_t batches;
} products;

/* Each matrix of the weights serves an equal run of those of x. */
static size_t offset_of(const ggml_tensor *t, const ggml_tensor *x, int64_t batch) {
    return (size_t)(batch % x->ne[2] * t->ne[2] / x->ne[2]) * t->nb[2] +
           (size_t)(batch / x->ne[2] * t->ne[3] / x->ne[3]) * t->nb[3];
}

/* With a plan, it only asks. */
static nbf_status multiply(const products *p, int64_t batch, nbf_matmul_args args,
                           nbf_matmul_plan *plan, nbf_error *error) {
    nbf_layer layers[NBF_MAX_LAYERS] = {{0}};
    nbf_weights *made[NBF_MAX_LAYERS] = {0};
    nbf_status status = NBF_OK;
    const ggml_tensor *x = p->nodes[0]->src[1];
    args.x = (const char *)x->data + offset_of(x, x, batch);
    for (size_t i = 0; i < p->count && status == NBF_OK; i++) {
        const ggml_tensor *y = p->nodes[i], *w = y->src[0];
        layers[i] =
            (nbf_layer){.size = sizeof *layers, .y = (char *)y->data + offset_of(y, x, batch)};
        status = rows_of(w, offset_of(w, x, batch), p->routing ? ggml_nrows(w) : w->ne[1],
                         &layers[i].weights, &made[i], error);
        if (status == NBF_OK && chosen.log) log_kernel(w, &layers[i], p->routing, &args);
    }
    if (status == NBF_OK)
        status = plan ? nbf_matmul_layers_query(layers, p->count, p->routing, &args, plan, error)
                      : nbf_matmul_layers(layers, p->count, p->routing, &args, error);
    for (size_t i = 0; i < p->count; i++) nbf_weights_destroy(made[i]);
    return status;
}

static nbf_matmul_args in_workshop(const products *p, const workshop *shop) {
    nbf_matmul_args args = p->args;
    args.workspace = shop->workspace;
    args.workspace_bytes = shop->workspace_bytes;
    return args;
}

/* Threads that take whole batches, each with its own part of the workspace. */
typedef struct sharing {
    const products *products;
    nbf_matmul_args args;
    atomic_llong next;
    atomic_bool failed;
} sharing;

static void take_batches(void *context, size_t worker) {
    sharing *s = context;
    nbf_matmul_args args = s->args;
    args.workspace = (char *)args.workspace + worker * args.workspace_bytes;
    for (int64_t batch = 0; (batch = s->next++) < s->products->batches;)
        if (multiply(s->products, batch, args, NULL, NULL) != NBF_OK) s->failed = true;
}

/* The workspace is nearly always large enough for a single batch, so that is just tried. The
 * matrices of a stack, as in latent attention, are too small to share out one at a time. */
static nbf_status multiply_batches(const products *p, workshop *shop, nbf_error *error) {
    if (p->batches == 1 && multiply(p, 0, in_workshop(p, shop), NULL, NULL) == NBF_OK)
        return NBF_OK;
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    NBF_TRY(multiply(p, 0, p->args, &plan, error));
    const size_t workers = p->batches < plan.threads ? 1 : (size_t)MIN(p->batches, shop->threads);
    const size_t part = (size_t)nbf_round_up((int64_t)plan.workspace_bytes, NBF_ALIGNMENT);
    NBF_TRY(make_room(shop, workers * part, error));
    if (workers > 1) {
        sharing s = {p, in_workshop(p, shop), 0, false};
        s.args.threads = 1;
        s.args.workspace_bytes = part;
        nbf_crew_run(&shop->crew, take_batches, &s, workers);
        if (!s.failed) return NBF_OK;
    }
    for (int64_t batch = 0; batch < p->batches; batch++)
        NBF_TRY(multiply(p, batch, in_workshop(p, shop), NULL, error));
    return NBF_OK;
}

/* In 32-bit elements, or the default. */
static int64_t stride_of(const ggml_tensor *t, int axis) {
    return t->ne[axis] == 1 ? 0 : stride_in_values(t, axis);
}

/* A matrix that serves all those of x takes them as more rows, if they lie evenly. */
static nbf_status multiply_matrices(products p, workshop *shop, nbf_error *error) {
    const ggml_tensor *w = p.nodes[0]->src[0], *x = p.nodes[0]->src[1];
    const bool as_one = ggml_nrows(w) == w->ne[1] && ggml_is_contiguous(x);
    p.args.m = as_one ? ggml_nrows(x) : x->ne[1];
    p.args.x_stride = as_one ? 0 : stride_of(x, 1);
    p.batches = ggml_nrows(x) / p.args.m;
    return multiply_batches(&p, shop, error);
}

static nbf_status multiply_experts(products p, workshop *shop, nbf_error *error) {
    const ggml_tensor *x = p.nodes[0]->src[1], *ids = p.nodes[0]->src[2];
    const nbf_routing routing = {.size = sizeof routing,
                                 .experts = p.nodes[0]->src[0]->ne[2],
                                 .choices = ids->ne[0],
                                 .ids = ids->data,
                                 .ids_stride = stride_of(ids, 1),
                                 .x_per_choice = x->ne[1] > 1,
                                 .skips = true};
    p.routing = &routing;
    p.args.m = ids->ne[1];
    p.args.x_stride = stride_of(x, routing.x_per_choice ? 1 : 2);
    return multiply_batches(&p, shop, error);
}

nbf_status compute_on_weights(ggml_tensor *const *nodes, workshop *shop, nbf_error *error) {
    if (nodes[0]->op == ggml.get_rows) return look_up(nodes[0], error);
    products p = {.nodes = nodes,
                  .args = {.size = sizeof p.args,
                           .precision = chosen.precision,
                           .isa = chosen.isa,
                           .threads = shop->threads,
                           .parallel_for = nbf_crew_run,
                           .pool = &shop->crew,
                           .flags = NBF_MATMUL_SUPER_BLOCKS | NBF_MATMUL_BF16},
                  .batches = 1};
    while (nodes[p.count]) p.count++;
    return (nodes[0]->op == ggml.mul_mat ? multiply_matrices : multiply_experts)(p, shop, error);
}
