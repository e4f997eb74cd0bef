/* nibfold-bench: one token through the linear layers of a model. */
#include "bench/experiments.h"
#include "bench/forward.h"
#include "bench/gbench.h"

#include <math.h>
#include <stdlib.h>

typedef struct trial {
    char name[80];
    nbf_type weights;
    nbf_precision precision;
    int64_t m;
    int threads;
} trial;

/* Google Benchmark calls a trial several times, and neighbouring trials use the same weights. */
static struct {
    workload workload;
    bool loaded;
    nbf_type weights;
    const trial *trial;
    forward forward;
    reader reader;
    errors errors;
} current;

static void set_up(const trial *t) {
    workload *w = &current.workload;
    if (current.trial == t) return;
    destroy_forward(&current.forward);
    if (!current.loaded || current.weights != t->weights) {
        drop_weights(w);
        (w->model ? load_weights : make_up_weights)(w, t->weights);
    }
    progress("timing %s", t->name);
    current.loaded = true;
    current.weights = t->weights;
    current.trial = t;
    current.forward = make_forward(w, t->m, t->threads, t->precision);
    current.errors = check_forward(&current.forward);
    current.reader = fastest_reader(current.forward.spans, current.forward.span_count,
                                    current.forward.plan.threads);
}

static void report_on_model(gbench_state *state) {
    char kernels[1024];
    const size_t scalar = list_kernels(&current.forward, kernels, sizeof kernels);
    gbench_set_counter(state, "error_vs_file", current.errors.original);
    gbench_set_counter(state, "scalar_layers", (double)scalar);
    gbench_set_counter(state, "layers", (double)current.workload.count);
    gbench_set_label(state, kernels);
}

/* Speeds drift, so each pass is paired with a plain read of the same bytes. */
static void run_trial(gbench_state *state, void *context) {
    enum { KEPT = 1001 };
    const trial *t = context;
    set_up(t);
    double seconds[KEPT], shares[KEPT];
    size_t count = 0;
    for (; gbench_keep_running(state); count++) {
        const double limit = time_read(&current.reader), taken = time_forward(&current.forward);
        gbench_set_time(state, taken);
        seconds[count % KEPT] = taken;
        shares[count % KEPT] = limit / taken;
    }
    count = count < KEPT ? count : KEPT;
    const double typical = median(seconds, count),
                 tokens = (double)t->m * (double)current.workload.copies;
    gbench_set_counter(state, "ms_per_token", 1e3 * typical / tokens);
    gbench_set_counter(state, "tokens_per_s", tokens / typical);
    gbench_set_counter(state, "GB_per_s", 1e-9 * current.forward.bytes / typical);
    gbench_set_counter(state, "read_limit_share", median(shares, count));
    gbench_set_counter(state, "threads_used", current.forward.plan.threads);
    gbench_set_counter(state, "error", current.errors.expected);
    if (current.workload.model)
        report_on_model(state);
    else
        gbench_set_label(state, current.forward.plan.kernel);
}

static list precisions_for(const options *o, nbf_type weights) {
    if (nbf_type_bits(weights) > 8) return (list){1, {NBF_PRECISION_F32}};
    if (o->precisions.count) return o->precisions;
    return (list){weights == NBF_I8 ? 1 : 3,
                  {NBF_PRECISION_INT8, NBF_PRECISION_INT16, NBF_PRECISION_F32}};
}

static void register_trial(trial *t) {
    int used = snprintf(t->name, sizeof t->name, "%s/%s", weights_name(t->weights),
                        nbf_precision_name(t->precision));
    if (t->m > 1)
        used += snprintf(t->name + used, sizeof t->name - (size_t)used, "/m:%" PRId64, t->m);
    if (t->threads) snprintf(t->name + used, sizeof t->name - (size_t)used, "/t:%d", t->threads);
    gbench_register(t->name, run_trial, t, 1.5);
}

static trial *register_trials(const options *o) {
    const list weights = o->weights.count             ? o->weights
                         : current.workload.quantized ? (list){1, {NBF_TYPE_DEFAULT}}
                                                      : (list){3, {NBF_F16, NBF_I8, NBF_I4}};
    const size_t variants = (size_t)o->rows.count * (size_t)o->threads.count;
    trial *trials = allocate((size_t)weights.count * (size_t)(3 + o->precisions.count) * variants,
                             sizeof *trials),
          *t = trials;
    for (int w = 0; w < weights.count; w++) {
        const list precisions = precisions_for(o, (nbf_type)weights.values[w]);
        for (int p = 0; p < precisions.count; p++) {
            for (size_t v = 0; v < variants; v++, t++) {
                *t = (trial){.weights = (nbf_type)weights.values[w],
                             .precision = (nbf_precision)precisions.values[p],
                             .m = o->rows.values[v / (size_t)o->threads.count],
                             .threads = (int)o->threads.values[v % (size_t)o->threads.count]};
                register_trial(t);
            }
        }
    }
    return trials;
}

static void describe(const options *o, FILE *out) {
    workload *w = &current.workload;
    *w = (o->model ? list_model : list_shape)(o, out);
    double weights = 0;
    int64_t experts = 0;
    for (size_t i = 0; i < call_count(w); i++) {
        const layer *l = layer_of_call(w, i);
        weights += (double)l->n * (double)l->k * (double)rows_of_token(w, l);
        experts = nbf_max(experts, l->experts);
    }
    if (experts)
        fprintf(out,
                "A token chooses %" PRId64 " of %" PRId64
                " experts at random, and only those are timed and counted.\n",
                w->choices, experts);
    fprintf(out,
            "%zu linear layers, %.1f M weights. Quantizing activations is timed; attention is not "
            "included: see --depth.\n",
            call_count(w), 1e-6 * weights);
#ifndef _OPENMP
    fputs("Warning: this build has no OpenMP, so everything runs on one thread.\n", out);
#endif
}

static void run_tokens(const options *o) {
    char *text = NULL, *rows = NULL;
    size_t text_bytes = 0, row_bytes = 0;
    FILE *about = open_memstream(&text, &text_bytes);
    FILE *table = open_memstream(&rows, &row_bytes); /* so that progress does not break it up */
    if (!about || !table) die(1, "out of memory");
    describe(o, about);
    if (fclose(about) != 0) die(1, "out of memory");
    gbench_add_context("nibfold", nbf_version());
    gbench_add_context("workload", text);

    trial *trials = register_trials(o);
    const size_t selected = gbench_run(table);
    progress("%s", "");
    if (fclose(table) != 0) die(1, "out of memory");
    if (row_bytes)
        printf("%s%s\n"
               "of limit: speed against a plain read of the same bytes, timed in turn.\n"
               "error: relative L2, against a double-precision sum over the same weights.\n%s",
               text, rows,
               o->model ? "vs file: the same over the file's weights, so with the loss from "
                          "quantizing them.\n"
                        : "");
    destroy_forward(&current.forward);
    destroy_workload(&current.workload);
    free(trials);
    free(text);
    free(rows);
    if (!selected) exit(1); /* Google Benchmark has said why */
}

int main(int argc, char **argv) {
    program = "nibfold-bench";
    start_program(&argc, &argv);
    const options o = parse_options(argc, argv);
    static void (*const modes[])(const options *) = {
        [MODE_TOKENS] = run_tokens, [MODE_DEPTH] = run_depth, [MODE_SWEEP] = run_sweep,
        [MODE_LAYOUT] = run_layout, [MODE_BUSY] = run_busy,   [MODE_SIMULATE] = run_simulation};
    modes[o.mode](&o);
    const int cause = flush_output();
    if (cause) die(1, "standard output: %s", strerror(cause));
    return 0;
}
