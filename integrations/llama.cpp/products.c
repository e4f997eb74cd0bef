#include "integrations/llama.cpp/products.h"

#include "integrations/llama.cpp/weights.h"

/* Gives `count` rows of `w`, from its byte `offset` on. A handle made for that is left in `made`.
 */
static nbf_status rows_of(const ggml_tensor *w, size_t offset, int64_t count,
                          const nbf_weights **rows, nbf_weights **made, nbf_error *error) {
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
    packed *p = root_of(w)->extra;
    if (!atomic_flag_test_and_set(&p->logged) &&
        nbf_matmul_layers_query(layer, 1, routing, args, &plan, NULL) == NBF_OK)
        fprintf(stderr, NAME ": %s (%s) runs on %s\n", root_of(w)->name, ggml_type_name(w->type),
                plan.kernel);
}

static nbf_status call(const nbf_layer *layers, size_t count, const nbf_routing *routing,
                       nbf_matmul_args *args, nbf_error *error) {
    const workshop *shop = args->pool;
    args->workspace = shop->workspace;
    args->workspace_bytes = shop->workspace_bytes;
    return nbf_matmul_layers(layers, count, routing, args, error);
}

/* The workspace is nearly always large enough, so its size is asked for only after a refusal. */
static nbf_status multiply(const nbf_layer *layers, size_t count, const nbf_routing *routing,
                           nbf_matmul_args *args, nbf_error *error) {
    if (call(layers, count, routing, args, NULL) == NBF_OK) return NBF_OK;
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    NBF_TRY(nbf_matmul_layers_query(layers, count, routing, args, &plan, error));
    NBF_TRY(make_room(args->pool, plan.workspace_bytes, error));
    return call(layers, count, routing, args, error);
}

/* Where the nodes' weights and results begin, as indices of axes 2 and 3. */
typedef struct batch {
    size_t w[2], y[2];
} batch;

static size_t offset_of(const ggml_tensor *t, const size_t index[2]) {
    return index[0] * t->nb[2] + index[1] * t->nb[3];
}

static nbf_status multiply_batch(ggml_tensor *const *nodes, size_t count, const batch *b,
                                 const nbf_routing *routing, nbf_matmul_args *args,
                                 nbf_error *error) {
    nbf_layer layers[NBF_MAX_LAYERS] = {{0}};
    nbf_weights *made[NBF_MAX_LAYERS] = {0};
    nbf_status status = NBF_OK;
    const ggml_tensor *x = nodes[0]->src[1];
    args->x = (const char *)x->data + offset_of(x, b->y);
    for (size_t i = 0; i < count && status == NBF_OK; i++) {
        const ggml_tensor *w = nodes[i]->src[0];
        layers[i] = (nbf_layer){.size = sizeof *layers,
                                .y = (char *)nodes[i]->data + offset_of(nodes[i], b->y)};
        status = rows_of(w, offset_of(w, b->w), routing ? ggml_nrows(w) : w->ne[1],
                         &layers[i].weights, &made[i], error);
        if (status == NBF_OK && chosen.log) log_kernel(w, &layers[i], routing, args);
    }
    if (status == NBF_OK) status = multiply(layers, count, routing, args, error);
    for (size_t i = 0; i < count; i++) nbf_weights_destroy(made[i]);
    return status;
}

/* In 32-bit elements. ggml gives an axis of length 1 any stride. */
static int64_t stride_of(const ggml_tensor *t, int axis) {
    return t->ne[axis] == 1 ? 0 : (int64_t)(t->nb[axis] / 4);
}

/* Each matrix of the weights serves an equal run of those of x. One that serves them all takes them
 * as more rows, if they lie evenly. */
static nbf_status multiply_matrices(ggml_tensor *const *nodes, size_t count, nbf_matmul_args *args,
                                    nbf_error *error) {
    const ggml_tensor *w = nodes[0]->src[0], *x = nodes[0]->src[1];
    const bool as_one = ggml_nrows(w) == w->ne[1] && ggml_is_contiguous(x);
    args->m = as_one ? ggml_nrows(x) : x->ne[1];
    args->x_stride = as_one ? 0 : stride_of(x, 1);
    for (int64_t i = 0; i < ggml_nrows(x) / args->m; i++) {
        const int64_t i2 = i % x->ne[2], i3 = i / x->ne[2];
        const batch b = {{(size_t)(i2 * w->ne[2] / x->ne[2]), (size_t)(i3 * w->ne[3] / x->ne[3])},
                         {(size_t)i2, (size_t)i3}};
        NBF_TRY(multiply_batch(nodes, count, &b, NULL, args, error));
    }
    return NBF_OK;
}

static nbf_status multiply_experts(ggml_tensor *const *nodes, size_t count, nbf_matmul_args *args,
                                   nbf_error *error) {
    const ggml_tensor *x = nodes[0]->src[1], *ids = nodes[0]->src[2];
    const nbf_routing routing = {.size = sizeof routing,
                                 .experts = nodes[0]->src[0]->ne[2],
                                 .choices = ids->ne[0],
                                 .ids = ids->data,
                                 .ids_stride = stride_of(ids, 1),
                                 .x_per_choice = x->ne[1] > 1,
                                 .skips = true};
    args->m = ids->ne[1];
    args->x_stride = stride_of(x, routing.x_per_choice ? 1 : 2);
    return multiply_batch(nodes, count, &(batch){{0}, {0}}, &routing, args, error);
}

nbf_status compute_on_packed(ggml_tensor *const *nodes, workshop *shop, nbf_error *error) {
    if (nodes[0]->op == GGML_OP_GET_ROWS) return look_up(nodes[0], error);
    nbf_matmul_args args = {.size = sizeof args,
                            .precision = chosen.precision,
                            .isa = chosen.isa,
                            .threads = shop->threads,
                            .parallel_for = nbf_crew_run,
                            .pool = shop,
                            .flags = NBF_MATMUL_SUPER_BLOCKS};
    size_t count = 0;
    while (nodes[count]) count++;
    return (nodes[0]->op == GGML_OP_MUL_MAT ? multiply_matrices : multiply_experts)(nodes, count,
                                                                                    &args, error);
}
