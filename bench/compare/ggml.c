/* ggml as a contender, run as llama.cpp runs it: one graph. The "repacked" variant puts each weight
 * in the first of the CPU's extra buffer types (repacked, AMX) that takes it, and "plain" leaves it
 * as it came. */
#include "bench/compare/contender.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>

#include <stdlib.h>
#include <string.h>

typedef struct layer {
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor *weight, *x, *y;
    bool x_per_choice;
} layer;

struct contender {
    bool repacks;
    int count;
    layer *layers;
    ggml_backend_t backend;
    struct ggml_context *context; /* of the graph */
    ggml_backend_buffer_t buffer;
    struct ggml_cgraph *graph;
};

const char *contender_version(const contender *c) {
    (void)c;
    static char text[64];
    const char *isa = ggml_cpu_has_avx512()     ? "avx512"
                      : ggml_cpu_has_avx_vnni() ? "avx-vnni"
                      : ggml_cpu_has_avx2()     ? "avx2"
                      : ggml_cpu_has_neon()     ? "neon"
                                                : NULL;
    if (!isa) return NULL;
    snprintf(text, sizeof text, "%s for %s", ggml_version(), isa);
    return text;
}

static void only_errors(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

contender *contender_create(int count, const char *library, const char *variant) {
    (void)library;
    contender *c = calloc(1, sizeof *c);
    layer *layers = calloc((size_t)count, sizeof *layers);
    if (!c || !layers) abort();
    ggml_log_set(only_errors, NULL);
    *c = (contender){.repacks = strcmp(variant, "repacked") == 0,
                     .count = count,
                     .layers = layers,
                     .backend = ggml_backend_cpu_init()};
    return c;
}

static void drop_graph(contender *c) {
    ggml_backend_buffer_free(c->buffer);
    ggml_free(c->context);
    c->buffer = NULL;
    c->context = NULL;
}

void contender_unload(contender *c) {
    drop_graph(c);
    for (layer *l = c->layers; l < c->layers + c->count; l++) {
        ggml_backend_buffer_free(l->buffer);
        ggml_free(l->context);
        *l = (layer){0};
    }
}

void contender_destroy(contender *c) {
    contender_unload(c);
    ggml_backend_free(c->backend);
    free(c->layers);
    free(c);
}

static struct ggml_context *new_context(int tensors) {
    return ggml_init((struct ggml_init_params){
        .mem_size = (size_t)tensors * ggml_tensor_overhead() + ggml_graph_overhead(),
        .no_alloc = true});
}

/* `rows` is how many a token has for a stack of experts, or 0 for a matrix. */
static struct ggml_tensor *new_x(struct ggml_context *context, const struct ggml_tensor *weight,
                                 int64_t m, int64_t rows) {
    return ggml_new_tensor_3d(context, GGML_TYPE_F32, weight->ne[0], rows ? rows : m, rows ? m : 1);
}

static struct ggml_tensor *multiply(struct ggml_context *context, struct ggml_tensor *weight,
                                    struct ggml_tensor *x, struct ggml_tensor *ids) {
    return ids ? ggml_mul_mat_id(context, weight, x, ids) : ggml_mul_mat(context, weight, x);
}

static bool takes(ggml_backend_dev_t device, ggml_backend_buffer_type_t type,
                  struct ggml_tensor *weight) {
    struct ggml_context *trial = new_context(3);
    struct ggml_tensor *ids =
        weight->ne[2] > 1 ? ggml_new_tensor_2d(trial, GGML_TYPE_I32, 1, 4) : NULL;
    struct ggml_tensor *product =
        multiply(trial, weight, new_x(trial, weight, 4, ids ? 1 : 0), ids);
    weight->buffer = ggml_backend_buft_alloc_buffer(type, 0);
    const bool supported = ggml_backend_dev_supports_op(device, product);
    ggml_backend_buffer_free(weight->buffer);
    weight->buffer = NULL;
    ggml_free(trial);
    return supported;
}

static ggml_backend_buffer_type_t best_buffer_type(const contender *c, struct ggml_tensor *weight) {
    ggml_backend_dev_t device = ggml_backend_get_device(c->backend);
    ggml_backend_dev_get_extra_bufts_t extras = NULL;
    *(void **)&extras = ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(),
                                                          "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *type = extras ? extras(device) : NULL; type && *type; type++)
        if (takes(device, *type, weight)) return *type;
    return ggml_backend_cpu_buffer_type();
}

const char *contender_load(contender *c, int index, const gguf_weight *weight) {
    layer *l = &c->layers[index];
    l->context = new_context(1);
    l->weight = ggml_new_tensor_3d(l->context, (enum ggml_type)weight->type, weight->k, weight->n,
                                   weight->experts ? weight->experts : 1);
    l->x_per_choice = weight->x_per_choice;
    ggml_backend_buffer_type_t type =
        c->repacks ? best_buffer_type(c, l->weight) : ggml_backend_cpu_buffer_type();
    l->buffer = ggml_backend_alloc_ctx_tensors_from_buft(l->context, type);
    ggml_backend_buffer_set_usage(l->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_tensor_set(l->weight, weight->blocks, 0, weight->bytes);
    return ggml_backend_buft_name(type);
}

void contender_dequantize(const contender *c, const gguf_weight *weight, float *values) {
    (void)c;
    ggml_get_type_traits((enum ggml_type)weight->type)
        ->to_float(weight->blocks, values, weight->n * weight->k);
}

void contender_plan(contender *c, const batches *input, int precision, int threads) {
    (void)precision; /* quantized weights always get int8 activations */
    drop_graph(c);
    c->context = new_context((int)input->passes * (c->count + 1) + c->count + 1);
    c->graph = ggml_new_graph(c->context);
    for (layer *l = c->layers; l < c->layers + c->count; l++) {
        const int64_t rows = !input->ids ? 0 : l->x_per_choice ? input->choices : 1;
        l->x = NULL; /* layers with one K share their input, as with the other contenders */
        for (const layer *earlier = c->layers; earlier < l; earlier++)
            if (earlier->x->ne[0] == l->weight->ne[0]) l->x = earlier->x;
        if (!l->x) l->x = new_x(c->context, l->weight, input->m, rows);
    }
    struct ggml_tensor *all_ids =
        ggml_new_tensor_3d(c->context, GGML_TYPE_I32, input->choices, input->m, input->passes);
    for (size_t pass = 0; pass < (size_t)input->passes; pass++) {
        struct ggml_tensor *ids = ggml_view_2d(c->context, all_ids, input->choices, input->m,
                                               all_ids->nb[1], pass * all_ids->nb[2]);
        for (layer *l = c->layers; l < c->layers + c->count; l++) {
            l->y = multiply(c->context, l->weight, l->x, input->ids ? ids : NULL);
            ggml_build_forward_expand(c->graph, l->y);
        }
    }
    c->buffer = ggml_backend_alloc_ctx_tensors(c->context, c->backend);
    for (const layer *l = c->layers; l < c->layers + c->count; l++)
        ggml_backend_tensor_set(l->x, input->x, 0, ggml_nbytes(l->x));
    if (input->ids) ggml_backend_tensor_set(all_ids, input->ids, 0, ggml_nbytes(all_ids));
    ggml_backend_cpu_set_n_threads(c->backend, threads);
}

void contender_run(contender *c) {
    if (ggml_backend_graph_compute(c->backend, c->graph) != GGML_STATUS_SUCCESS) abort();
}

const float *contender_output(const contender *c, int index) { return c->layers[index].y->data; }
