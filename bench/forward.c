#include "bench/forward.h"

#include <stdlib.h>

forward make_forward(const workload *w, int64_t m, int threads, nbf_precision precision) {
    float *x = allocate((size_t)m, (size_t)w->most_k * sizeof *x);
    probe(x, m * w->most_k);
    forward p = {.workload = w,
                 .args = {.size = sizeof p.args,
                          .m = m,
                          .x = x,
                          .y = allocate((size_t)m, (size_t)w->most_n * sizeof *x),
                          .precision = precision,
                          .activation_block = w->options->activation_block,
                          .isa = w->options->isa,
                          .threads = threads,
                          .flags = w->options->super_blocks ? NBF_MATMUL_SUPER_BLOCKS : 0},
                 .spans = allocate(w->count, sizeof *p.spans)};
    size_t largest = 0;
    for (size_t i = 0; i < w->count; i++) {
        nbf_weights_info info = NBF_INIT(nbf_weights_info);
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        check(nbf_weights_describe(w->layers[i].weights, &info, &failure));
        check(nbf_matmul_query(w->layers[i].weights, &p.args, &plan, &failure));
        p.spans[i] = (span){info.packed, info.bytes};
        p.bytes += (double)info.bytes;
        if (plan.workspace_bytes > p.args.workspace_bytes)
            p.args.workspace_bytes = plan.workspace_bytes;
        if (info.bytes <= largest) continue;
        largest = info.bytes;
        p.plan = plan;
    }
    p.args.workspace = allocate(p.args.workspace_bytes, 1);
    return p;
}

void destroy_forward(forward *p) {
    free((void *)p->args.x);
    free(p->args.y);
    free(p->args.workspace);
    free(p->spans);
    *p = (forward){0};
}

typedef struct tally {
    nbf_matmul_plan plan;
    size_t layers;
} tally;

size_t list_kernels(const forward *p, char *text, size_t room) {
    tally *tallies = allocate(p->workload->count + 1, sizeof *tallies);
    size_t scalar = 0;
    for (size_t i = 0; i < p->workload->count; i++) {
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        check(nbf_matmul_query(p->workload->layers[i].weights, &p->args, &plan, &failure));
        tally *t = tallies;
        while (t->layers && strcmp(t->plan.kernel, plan.kernel) != 0) t++;
        *t = (tally){plan, t->layers + 1};
        scalar += plan.isa == NBF_ISA_SCALAR;
    }
    *text = '\0';
    for (const tally *t = tallies; t->layers; t++) {
        const size_t used = strlen(text);
        snprintf(text + used, room - used, "%s%s on %zu layer%s", used ? ", " : "", t->plan.kernel,
                 t->layers, t->layers == 1 ? "" : "s");
    }
    free(tallies);
    return scalar;
}

double time_forward(const forward *p) {
    const double start = seconds_now();
    for (size_t i = 0; i < p->workload->count; i++)
        check(nbf_matmul(p->workload->layers[i].weights, &p->args, &failure));
    return seconds_now() - start;
}

errors check_forward(const forward *p) {
    static const double allowed[] = {
        [NBF_PRECISION_F32] = 1e-4, [NBF_PRECISION_INT16] = 1e-3, [NBF_PRECISION_INT8] = 1e-1};
    squares expected = {0}, original = {0};
    for (const layer *l = p->workload->layers; l < p->workload->layers + p->workload->count; l++) {
        check(nbf_matmul(l->weights, &p->args, &failure));
        add_errors(&expected, p->args.y, l->expected, l->checked);
        add_errors(&original, p->args.y, l->original, l->checked);
    }
    const errors e = {relative_error(expected), relative_error(original)};
    if (!(e.expected <= allowed[p->args.precision]))
        die(1, "kernel %s is off by %.1e against a double-precision sum", p->plan.kernel,
            e.expected);
    return e;
}
