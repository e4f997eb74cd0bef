/* weight[K, N] -> transpose -> matmul(transpose_y), optimized in two orders and then timed. */
#include "bench/experiments.h"
#include "bench/workload.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct weight_kind {
    const char *name;
    nbf_type type;
    int64_t block;
} weight_kind;

static const weight_kind weight_kinds[] = {
    {"dense f16", NBF_F16, 0},      {"int8, per-channel", NBF_I8, 0},
    {"int8, block 32", NBF_I8, 32}, {"int4, per-channel", NBF_I4, 0},
    {"int4, block 32", NBF_I4, 32},
};

/* Core ML's converter: the flag takes the transpose before a quantized weight can. */
static const nbf_pass old_order[] = {NBF_PASS_FOLD_DENSE, NBF_PASS_TRANSPOSE_FLAG,
                                     NBF_PASS_FOLD_QUANTIZED, NBF_PASS_DEAD_CODE};
static const nbf_pass flag_only[] = {NBF_PASS_TRANSPOSE_FLAG, NBF_PASS_DEAD_CODE};

static nbf_graph *build_graph(const nbf_tensor *weights, size_t count, int64_t m,
                              const nbf_pass *passes, size_t pass_count) {
    const nbf_shape_op transpose = nbf_swap_of_last_axes(2);
    nbf_graph *g = NULL;
    check(nbf_graph_create(&g, &failure));
    for (size_t i = 0; i < count; i++) {
        nbf_value x = 0, w = 0, y = 0;
        check(nbf_graph_input(g, NULL, 2, (int64_t[]){m, weights[i].shape[0]}, &x, &failure));
        check(nbf_graph_constant(g, NULL, &weights[i], &w, &failure));
        check(nbf_graph_shape_op(g, NULL, w, &transpose, &w, &failure));
        check(nbf_graph_matmul(g, NULL, x, w, false, true, &y, &failure));
        check(nbf_graph_output(g, y, &failure));
    }
    check(nbf_graph_optimize(g, passes, pass_count, &failure));
    return g;
}

static void print_outcome(nbf_graph *g) {
    nbf_node node = NBF_INIT(nbf_node), weight = node;
    for (nbf_value v = 0; node.kind != NBF_NODE_MATMUL;)
        check(nbf_graph_describe(g, v = nbf_graph_next(g, v), &node, &failure));
    check(nbf_graph_describe(g, node.operands[1], &weight, &failure));
    printf("   %-8s %-18s", NBF_SHAPE_TEXT(&weight),
           node.transpose_y ? "transpose_y true" : "transpose_y false");
    nbf_graph_destroy(g);
}

static void print_layouts(options o) {
    printf("weight[K,N] -> transpose -> matmul(transpose_y), at K=32, N=8, ends as:\n\n%-18s   "
           "%-27s   %s\n",
           "", "old order (flag first)", "nibfold (fold first)");
    for (const weight_kind *f = weight_kinds; f < weight_kinds + NBF_COUNT(weight_kinds); f++) {
        if (f->block) continue;
        o.block = 0;
        const nbf_tensor t = made_up_tensor(&o, f->type, &(layer){.n = 8, .k = 32}, NBF_KN);
        printf("%-18s", f->name);
        print_outcome(build_graph(&t, 1, 1, old_order, NBF_COUNT(old_order)));
        print_outcome(build_graph(&t, 1, 1, NULL, 0));
        putchar('\n');
    }
}

enum { MIRRORED, FOLDED, PACKED, PACKED_INT8, WAYS, ROUNDS = 11 };

typedef struct buffers {
    const void **inputs;
    void **outputs;
    size_t count;
} buffers;

static double time_run(nbf_executor *e, const buffers *b) {
    const double start = seconds_now();
    check(nbf_executor_run(e, b->inputs, b->count, b->outputs, b->count, &failure));
    return seconds_now() - start;
}

static void check_outputs(const workload *w, const buffers *b, int way) {
    squares s = {0};
    for (size_t i = 0; i < w->count; i++)
        add_errors(&s, b->outputs[i], w->layers[i].expected, w->layers[i].checked);
    if (!(relative_error(s) <= (way == PACKED_INT8 ? 1e-1 : 1e-4)))
        die(1, "way %d is off by %.1e", way, relative_error(s));
}

static void time_ways(const workload *w, nbf_graph *const *graphs, const buffers *b, int threads,
                      const char *name) {
    nbf_executor *executors[WAYS];
    double seconds[WAYS][ROUNDS], gains[WAYS][ROUNDS];
    for (int way = 0; way < WAYS; way++) {
        const nbf_executor_options how = {.size = sizeof how,
                                          .direct = way < PACKED,
                                          .isa = w->options->isa,
                                          .threads = threads,
                                          .precision = way == PACKED_INT8 ? NBF_PRECISION_INT8
                                                                          : NBF_PRECISION_F32};
        check(nbf_executor_create(graphs[way != MIRRORED], &how, &executors[way], &failure));
        time_run(executors[way], b);
        check_outputs(w, b, way);
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = round; turn < round + WAYS; turn++)
            seconds[turn % WAYS][round] = time_run(executors[turn % WAYS], b);
        for (int way = 0; way < WAYS; way++) /* each over the next, and the first over the last */
            gains[way][round] = way < WAYS - 1 ? seconds[way][round] / seconds[way + 1][round]
                                               : seconds[0][round] / seconds[way][round];
    }
    progress("%s", "");
    printf("%-18s", name);
    const double tokens = (double)w->copies * (double)w->options->rows.values[0];
    for (int way = 0; way < WAYS; way++)
        printf(" %9.3g", 1e3 * median(seconds[way], ROUNDS) / tokens);
    for (int way = 0; way < WAYS; way++) printf(" %10.2fx", median(gains[way], ROUNDS));
    putchar('\n');
    fflush(stdout);
    for (int way = 0; way < WAYS; way++) nbf_executor_destroy(executors[way]);
}

static void time_weight_kind(workload *w, const weight_kind *f, const buffers *b, int threads) {
    options o = *w->options;
    o.block = f->block;
    nbf_tensor *weights = allocate(w->count, sizeof *weights);
    for (size_t i = 0; i < w->count; i++) {
        progress_step(f->name, i, w->count);
        const nbf_tensor t = made_up_tensor(&o, f->type, &w->layers[i], NBF_KN);
        weights[i].size = sizeof t;
        check(nbf_tensor_copy(&t, &weights[i], &failure));
        if (i < 4) w->layers[i].expected = reference_sums(&w->layers[i], &t, NBF_KN);
    }
    /* No order of passes leaves a dense weight mirrored, so that takes the flag pass alone. */
    const bool dense = f->type == NBF_F16;
    const int64_t m = o.rows.values[0];
    nbf_graph *graphs[] = {build_graph(weights, w->count, m, dense ? flag_only : old_order,
                                       dense ? NBF_COUNT(flag_only) : NBF_COUNT(old_order)),
                           build_graph(weights, w->count, m, NULL, 0)};
    time_ways(w, graphs, b, threads, f->name);
    nbf_graph_destroy(graphs[0]);
    nbf_graph_destroy(graphs[1]);
    for (size_t i = 0; i < w->count; i++) nbf_tensor_release(&weights[i]);
    free(weights);
    drop_weights(w);
}

void run_layout(const options *o) {
    show_progress = isatty(STDERR_FILENO);
    const shape *s = shape_named(o->shape);
    if (s && s->experts) die(2, "--layout: a graph has no experts, so choose another shape");
    print_layouts(*o);
    putchar('\n');
    workload w = list_shape(o, stdout);
    const size_t m = (size_t)o->rows.values[0];
    float *x = allocate(m, (size_t)w.most_k * sizeof *x);
    probe(x, (int64_t)m * w.most_k);
    const buffers b = {allocate(w.count, sizeof *b.inputs), allocate(w.count, sizeof *b.outputs),
                       w.count};
    for (size_t i = 0; i < w.count; i++) {
        b.inputs[i] = x;
        b.outputs[i] = allocate(m, (size_t)w.layers[i].n * sizeof *x);
    }
    puts("Mirrored and folded weights run as they lie. Activations are f32, but for the last "
         "column.");
    for (int t = 0; t < o->threads.count; t++) {
        char heading[32] = "default threads";
        if (o->threads.values[t])
            snprintf(heading, sizeof heading, "%" PRId64 " thread(s)", o->threads.values[t]);
        printf("\n%-18s %-39s   %s\n%-18s %9s %9s %9s %9s %11s %11s %11s %11s\n", heading,
               " ms/token", "gain, paired, from", "", "mirrored", "folded", "packed", "and int8",
               "orientation", "packing", "precision", "all three");
        for (const weight_kind *f = weight_kinds; f < weight_kinds + NBF_COUNT(weight_kinds); f++)
            time_weight_kind(&w, f, &b, (int)o->threads.values[t]);
    }
    for (size_t i = 0; i < w.count; i++) free(b.outputs[i]);
    free(b.outputs);
    free(b.inputs);
    free(x);
    destroy_workload(&w);
}
