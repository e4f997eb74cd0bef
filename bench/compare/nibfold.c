/* nibfold as a contender. Weights come as unsigned codes followed by their f16 scales. */
#include "bench/compare/contender.h"
#include "bench/read_limit.h"
#include "bench/util.h"

#include "base/memory.h"

typedef struct layer {
    nbf_weights *weights;
    int64_t n;
    float *y;
} layer;

struct contender {
    int bits, count;
    layer *layers;
    span *spans;
    nbf_matmul_args args;
    reader reader;
};

static nbf_isa chosen_isa(void) {
    const char *name = getenv("NIBFOLD_COMPARE_ISA");
    if (!name) return NBF_ISA_BEST;
    for (nbf_isa isa = NBF_ISA_BEST; nbf_isa_name(isa); isa++)
        if (strcmp(name, nbf_isa_name(isa)) == 0) return isa;
    die(2, "no instruction set is named %s", name);
}

const char *contender_version(void) { return nbf_version(); }

contender *contender_create(int bits, int count) {
    contender *c = allocate(1, sizeof *c);
    *c = (contender){.bits = bits,
                     .count = count,
                     .layers = allocate((size_t)count, sizeof *c->layers),
                     .spans = allocate((size_t)count, sizeof *c->spans)};
    return c;
}

void contender_destroy(contender *c) {
    for (layer *l = c->layers; l < c->layers + c->count; l++) {
        nbf_weights_destroy(l->weights);
        free(l->y);
    }
    free(c->args.workspace);
    free(c->spans);
    free(c->layers);
    free(c);
}

const char *contender_load(contender *c, int index, int64_t n, int64_t k, const void *data) {
    const float midpoint = c->bits == 4 ? 8 : 128;
    const nbf_tensor t = {.size = sizeof t,
                          .type = c->bits == 4 ? NBF_U4 : NBF_U8,
                          .rank = 2,
                          .shape = {n, k},
                          .data = data,
                          .scale = {.type = NBF_F16,
                                    .block = {1, 32},
                                    .data = (const uint8_t *)data + n * k * c->bits / 8},
                          .offset = {.type = NBF_F32, .data = &midpoint},
                          .offset_kind = NBF_OFFSET_SUBTRACTED};
    layer *l = &c->layers[index];
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    const nbf_matmul_args args = {
        .size = sizeof args, .m = 2, .precision = NBF_PRECISION_INT8, .isa = chosen_isa()};
    check(nbf_weights_pack(&t, NULL, &l->weights, &failure));
    check(nbf_weights_describe(l->weights, &info, &failure));
    check(nbf_matmul_query(l->weights, &args, &plan, &failure));
    l->n = n;
    c->spans[index] = (span){info.packed, info.bytes};
    return nbf_isa_name(plan.isa);
}

void contender_plan(contender *c, const float *x, int64_t m, int precision, int threads) {
    free(c->args.workspace);
    c->args = (nbf_matmul_args){.size = sizeof c->args,
                                .m = m,
                                .x = x,
                                .precision = (nbf_precision)precision,
                                .isa = chosen_isa(),
                                .threads = threads};
    for (layer *l = c->layers; l < c->layers + c->count; l++) {
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        check(nbf_matmul_query(l->weights, &c->args, &plan, &failure));
        if (plan.workspace_bytes > c->args.workspace_bytes)
            c->args.workspace_bytes = plan.workspace_bytes;
        free(l->y);
        l->y = nbf_allocate((size_t)(m * l->n) * sizeof *l->y);
    }
    c->args.workspace = nbf_allocate(c->args.workspace_bytes);
}

void contender_run(contender *c) {
    for (const layer *l = c->layers; l < c->layers + c->count; l++) {
        c->args.y = l->y;
        check(nbf_matmul(l->weights, &c->args, &failure));
    }
}

const float *contender_output(const contender *c, int index) { return c->layers[index].y; }

void contender_read(contender *c) {
    if (c->reader.threads != c->args.threads)
        c->reader = fastest_reader(c->spans, (size_t)c->count, c->args.threads);
    time_read(&c->reader);
}
