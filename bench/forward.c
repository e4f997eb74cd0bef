#include "bench/forward.h"

void choose_experts(int32_t *ids, int64_t m, int64_t choices, int64_t experts, uint64_t *seed) {
    if (choices > experts)
        die(2, "a token cannot choose %" PRId64 " of %" PRId64 " experts", choices, experts);
    for (int64_t i = 0; i < m * choices;) {
        ids[i] = (int32_t)(next_random(seed) % (uint64_t)experts);
        int64_t same = i - i % choices;
        while (ids[same] != ids[i]) same++;
        i += same == i;
    }
}

static int32_t *ids_of_call(const forward *p, size_t call) {
    return p->ids + (int64_t)call * p->args.m * p->workload->choices;
}

/* Runs a call, or with `plan` only plans it. */
static void make_call(const forward *p, size_t call, nbf_matmul_plan *plan) {
    const layer *l = layer_of_call(p->workload, call);
    const nbf_layer one = {.size = sizeof one,
                           .weights = l->weights,
                           .experts = (const nbf_weights *const *)l->each,
                           .y = p->y};
    const nbf_routing routing = {.size = sizeof routing,
                                 .experts = l->experts,
                                 .choices = p->workload->choices,
                                 .ids = ids_of_call(p, call),
                                 .x_per_choice = l->x_per_choice};
    const nbf_routing *routed = l->experts ? &routing : NULL;
    check(plan ? nbf_matmul_layers_query(&one, 1, routed, &p->args, plan, &failure)
               : nbf_matmul_layers(&one, 1, routed, &p->args, &failure));
}

/* The first choice of a layer's first call is expert 0, for which there are reference sums. */
static void route_call(const forward *p, size_t call, uint64_t *seed) {
    const workload *w = p->workload;
    const int64_t experts = layer_of_call(w, call)->experts;
    int32_t *ids = ids_of_call(p, call);
    choose_experts(ids, p->args.m, w->choices, experts, seed);
    for (int64_t i = w->choices; call < w->count && i-- > 0;)
        ids[i] = (int32_t)((ids[i] - ids[0] + experts) % experts);
}

/* An expert of a stack lies in several planes. As many of the stack's bytes stand for it. */
static void add_spans(forward *p, size_t call) {
    const layer *l = layer_of_call(p->workload, call);
    const int32_t *ids = ids_of_call(p, call);
    for (int64_t e = 0; e < nbf_max(1, l->experts); e++) {
        bool chosen = !l->experts;
        for (int64_t i = 0; !chosen && i < p->args.m * p->workload->choices; i++)
            chosen = ids[i] == e;
        if (!chosen) continue;
        nbf_weights_info info = NBF_INIT(nbf_weights_info);
        check(nbf_weights_describe(l->each ? l->each[e] : l->weights, &info, &failure));
        const size_t bytes = info.bytes / (size_t)(l->each ? 1 : nbf_max(1, l->experts));
        p->spans[p->span_count++] =
            (span){(const uint8_t *)info.packed + (l->each ? 0 : (size_t)e * bytes), bytes};
        p->bytes += (double)bytes;
    }
}

static size_t most_spans(const workload *w) {
    size_t count = 0;
    for (size_t i = 0; i < call_count(w); i++)
        count += (size_t)nbf_max(1, layer_of_call(w, i)->experts);
    return count;
}

forward make_forward(const workload *w, int64_t m, int threads, nbf_precision precision) {
    float *x = allocate((size_t)m, (size_t)w->most_k * sizeof *x);
    probe(x, m * w->most_k);
    forward p = {
        .workload = w,
        .args = {.size = sizeof p.args,
                 .m = m,
                 .x = x,
                 .precision = precision,
                 .activation_block = w->options->activation_block,
                 .isa = w->options->isa,
                 .threads = threads,
                 .flags = w->options->super_blocks ? NBF_MATMUL_SUPER_BLOCKS : 0},
        .y = allocate((size_t)m, (size_t)w->most_n * sizeof *x),
        .ids = allocate(call_count(w) * (size_t)m, (size_t)nbf_max(1, w->choices) * sizeof *p.ids),
        .spans = allocate(most_spans(w), sizeof *p.spans)};
    uint64_t seed = 0;
    double largest = 0;
    for (size_t i = 0; i < call_count(w); i++) {
        const double before = p.bytes;
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        if (layer_of_call(w, i)->experts) route_call(&p, i, &seed);
        make_call(&p, i, &plan);
        add_spans(&p, i);
        if (plan.workspace_bytes > p.args.workspace_bytes)
            p.args.workspace_bytes = plan.workspace_bytes;
        if (p.bytes - before <= largest) continue;
        largest = p.bytes - before;
        p.plan = plan;
    }
    p.args.workspace = allocate(p.args.workspace_bytes, 1);
    return p;
}

void destroy_forward(forward *p) {
    free((void *)p->args.x);
    free(p->y);
    free(p->ids);
    free(p->args.workspace);
    free(p->spans);
    *p = (forward){0};
}

typedef struct tally {
    nbf_matmul_plan plan;
    size_t layers;
} tally;

size_t list_kernels(const forward *p, char *text, size_t room) {
    tally *tallies = allocate(call_count(p->workload) + 1, sizeof *tallies);
    size_t scalar = 0;
    for (size_t i = 0; i < call_count(p->workload); i++) {
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        make_call(p, i, &plan);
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
    for (size_t i = 0; i < call_count(p->workload); i++) make_call(p, i, NULL);
    return seconds_now() - start;
}

errors check_forward(const forward *p) {
    static const double allowed[] = {
        [NBF_PRECISION_F32] = 1e-4, [NBF_PRECISION_INT16] = 1e-3, [NBF_PRECISION_INT8] = 1e-1};
    squares expected = {0}, original = {0};
    const workload *w = p->workload;
    for (size_t i = 0; i < w->count; i++) {
        const layer *l = &w->layers[i];
        make_call(p, i < w->repeated ? i : i + w->repeats, NULL);
        add_errors(&expected, p->y, l->expected, l->checked);
        add_errors(&original, p->y, l->original, l->checked);
    }
    const errors e = {relative_error(expected), relative_error(original)};
    if (!(e.expected <= allowed[p->args.precision]))
        die(1, "kernel %s is off by %.1e against a double-precision sum", p->plan.kernel,
            e.expected);
    return e;
}
