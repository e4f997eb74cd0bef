/* nibfold as a contender. The library is opened by its path and never linked, so that two builds
 * with the same soname and symbols can run in one process, each on its own code. */
#include "bench/compare/contender.h"
#include "bench/compare/multipliers.h"
#include "bench/read_limit.h"
#include "bench/util.h"

#include <dlfcn.h>
#include <stdlib.h>

typedef struct functions {
    __typeof__(nbf_version) *version;
    __typeof__(nbf_isa_name) *isa_name;
    __typeof__(nbf_import_gguf) *import;
    __typeof__(nbf_dequantize) *dequantize;
    __typeof__(nbf_tensor_release) *release;
    __typeof__(nbf_weights_pack_gguf) *pack_gguf;
    __typeof__(nbf_weights_describe) *describe;
    __typeof__(nbf_weights_destroy) *destroy;
    __typeof__(nbf_matmul_query) *query;
    __typeof__(nbf_matmul) *matmul;
    __typeof__(nbf_matmul_layers_query) *query_layers;
    __typeof__(nbf_matmul_layers) *matmul_layers;
} functions;

typedef struct layer {
    nbf_weights *weights;
    gguf_weight shape;
    float *y;
} layer;

struct contender {
    functions nbf;
    int count;
    layer *layers;
    span *spans;
    batches input;
    nbf_matmul_args args;
    nbf_isa isa; /* that the plan has */
    reader reader;
};

static void *find(void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function) die(1, "%s", dlerror());
    return function;
}

static functions open_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) die(1, "%s", dlerror());
    return (functions){.version = find(library, "nbf_version"),
                       .isa_name = find(library, "nbf_isa_name"),
                       .import = find(library, "nbf_import_gguf"),
                       .dequantize = find(library, "nbf_dequantize"),
                       .release = find(library, "nbf_tensor_release"),
                       .describe = find(library, "nbf_weights_describe"),
                       .destroy = find(library, "nbf_weights_destroy"),
                       .query = find(library, "nbf_matmul_query"),
                       .matmul = find(library, "nbf_matmul"),
                       .pack_gguf = find(library, "nbf_weights_pack_gguf"),
                       .query_layers = find(library, "nbf_matmul_layers_query"),
                       .matmul_layers = find(library, "nbf_matmul_layers")};
}

static nbf_isa isa_named(const functions *nbf, const char *name) {
    for (nbf_isa isa = NBF_ISA_BEST; nbf->isa_name(isa); isa++)
        if (strcmp(name, nbf->isa_name(isa)) == 0) return isa;
    die(2, "no instruction set is named %s", name);
}

contender *contender_create(int count, const char *library, const char *variant) {
    const functions nbf = open_library(library);
    contender *c = allocate(1, sizeof *c);
    *c = (contender){.nbf = nbf,
                     .count = count,
                     .layers = allocate((size_t)count, sizeof *c->layers),
                     .spans = allocate((size_t)count, sizeof *c->spans),
                     .args = {.size = sizeof c->args, .isa = isa_named(&nbf, variant)}};
    return c;
}

void contender_destroy(contender *c) {
    contender_unload(c);
    nbf_free(c->args.workspace);
    free(c->spans);
    free(c->layers);
    free(c);
}

const char *contender_version(const contender *c) { return c->nbf.version(); }

const char *contender_load(contender *c, int index, const gguf_weight *weight) {
    layer *l = &c->layers[index];
    check(c->nbf.pack_gguf(weight->type, weight->n * nbf_max(1, weight->experts), weight->k,
                           weight->blocks, weight->bytes, &l->weights, &failure));

    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    const nbf_matmul_args args = {
        .size = sizeof args, .m = 2, .precision = NBF_PRECISION_INT8, .isa = c->args.isa};
    check(c->nbf.describe(l->weights, &info, &failure));
    check(c->nbf.query(l->weights, &args, &plan, &failure));
    l->shape = *weight;
    c->spans[index] = (span){info.packed, info.bytes};
    return c->nbf.isa_name(plan.isa);
}

void contender_unload(contender *c) {
    for (layer *l = c->layers; l < c->layers + c->count; l++) {
        c->nbf.destroy(l->weights);
        nbf_free(l->y);
        *l = (layer){0};
    }
}

void contender_dequantize(const contender *c, const gguf_weight *weight, float *values) {
    const size_t bytes = (size_t)(weight->n * weight->k) * sizeof *values;
    nbf_tensor t = NBF_INIT(nbf_tensor);
    check(c->nbf.import(weight->type, 2, (int64_t[]){weight->n, weight->k}, weight->blocks,
                        weight->bytes, &t, &failure));
    check(c->nbf.dequantize(&t, NBF_F32, values, bytes, &failure));
    c->nbf.release(&t);
}

/* Gate and up go in one call. Returns how many layers the call has, from `first` on. */
static int route(const contender *c, int first, int64_t pass, nbf_layer *layers,
                 nbf_routing *routing) {
    const gguf_weight *shape = &c->layers[first].shape;
    const int count = shape->x_per_choice ? 1 : 2;
    for (int i = 0; i < count; i++)
        layers[i] = (nbf_layer){.size = sizeof *layers,
                                .weights = c->layers[first + i].weights,
                                .y = c->layers[first + i].y};
    *routing = (nbf_routing){.size = sizeof *routing,
                             .experts = shape->experts,
                             .choices = c->input.choices,
                             .ids = c->input.ids + pass * c->input.m * c->input.choices,
                             .x_per_choice = shape->x_per_choice};
    return count;
}

/* Runs the next call, or with `plan` only plans it. Returns how many layers it has. */
static int call(const contender *c, int first, int64_t pass, nbf_matmul_plan *plan) {
    const layer *l = &c->layers[first];
    nbf_matmul_args args = c->args;
    if (!l->shape.experts) {
        args.y = l->y;
        check(plan ? c->nbf.query(l->weights, &args, plan, &failure)
                   : c->nbf.matmul(l->weights, &args, &failure));
        return 1;
    }
    nbf_layer layers[2];
    nbf_routing routing;
    const size_t count = (size_t)route(c, first, pass, layers, &routing);
    check(plan ? c->nbf.query_layers(layers, count, &routing, &args, plan, &failure)
               : c->nbf.matmul_layers(layers, count, &routing, &args, &failure));
    return (int)count;
}

void contender_plan(contender *c, const batches *input, int precision, int threads) {
    nbf_free(c->args.workspace);
    c->input = *input;
    c->args = (nbf_matmul_args){.size = sizeof c->args,
                                .m = input->m,
                                .x = input->x,
                                .precision = (nbf_precision)precision,
                                .isa = c->args.isa,
                                .threads = threads,
                                .flags = NBF_MATMUL_SUPER_BLOCKS};
    for (layer *l = c->layers; l < c->layers + c->count; l++) {
        nbf_free(l->y);
        l->y = nbf_allocate((size_t)(input->m * input->choices * l->shape.n) * sizeof *l->y);
    }
    for (int i = 0; i < c->count;) {
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        i += call(c, i, 0, &plan);
        c->isa = plan.isa;
        if (plan.workspace_bytes > c->args.workspace_bytes)
            c->args.workspace_bytes = plan.workspace_bytes;
    }
    c->args.workspace = nbf_allocate(c->args.workspace_bytes);
}

void contender_run(contender *c) {
    for (int64_t pass = 0; pass < c->input.passes; pass++)
        for (int i = 0; i < c->count;) i += call(c, i, pass, NULL);
}

bool contender_multiply(const contender *c) {
    int64_t weights = 0;
    for (int i = 0; i < c->count; i++) weights += c->layers[i].shape.n * c->layers[i].shape.k;
    const batches *b = &c->input;
    return multiply_bare(c->isa, weights * b->passes * b->m * b->choices, c->args.threads);
}

const float *contender_output(const contender *c, int index) { return c->layers[index].y; }

void contender_read(contender *c) {
    if (c->reader.threads != c->args.threads)
        c->reader = fastest_reader(c->spans, (size_t)c->count, c->args.threads);
    time_read(&c->reader);
}

size_t contender_bytes(const contender *c) {
    size_t bytes = 0;
    for (int i = 0; i < c->count; i++) bytes += c->spans[i].bytes;
    return bytes;
}
