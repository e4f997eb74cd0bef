/* The library's own task lists on made-up machines. A free core takes the next task, a stage waits
 * for the one before, and a task's time follows from its patches. Nothing runs and nothing is
 * timed: the cores share no memory, and waking them is free. */
#include "kernels/matmul/schedule.h"

#include "bench/experiments.h"
#include "bench/forward.h"

#include <math.h>
#include <stdlib.h>

/* Nanoseconds, for int4 weights and int8 activations. The first two follow from decode and prefill
 * on one core of a Zen 5, and the others are estimates. */
static const double read_weight = 0.019, multiply_weight = 0.004, prepare_activation = 0.2,
                    copy_value = 0.1, start_task = 300;

enum { ENOUGH_WORK = 100000 /* nanoseconds for each core */, MOST_CORES = 96, MOST_ROWS = 512 };

static double patch_times;

/* A tile's weights are read while it multiplies, decoding them costs a row, and an odd panel takes
 * a whole tile's multiplying. */
static void time_multiplying(const nbf_job *job, const nbf_patch *p) {
    const int64_t columns = p->end - p->begin;
    patch_times += (double)job->k * fmax(read_weight * (double)columns,
                                         multiply_weight * (p->rows + 1) *
                                             (double)nbf_round_up(columns, NBF_TILE_COLUMNS));
}

static void time_preparing(const nbf_job *job, const nbf_patch *p) {
    (void)job;
    patch_times += prepare_activation * (double)(p->rows * (p->end - p->begin));
}

static void time_grouping(const nbf_job *job, const nbf_patch *p) {
    const double each = job->routing.x_per_choice ? prepare_activation
                        : p->rows > 1             ? copy_value
                                                  : 0;
    patch_times += each * (double)(p->rows * (p->end - p->begin));
}

static void time_summing(const nbf_job *job, const nbf_patch *p) {
    patch_times += copy_value * (double)(job->routing.choices * (p->end - p->begin));
}

typedef struct machine {
    int cores;
    int slow; /* the cores that are this modulo 4 run at half speed; -1 for none */
} machine;

static double time_of_stage(const nbf_work *work, machine m) {
    double free_at[MOST_CORES] = {0}, end = 0;
    for (int64_t i = 0; i < work->tasks; i++) {
        int core = 0;
        for (int other = 1; other < work->workers; other++)
            if (free_at[other] < free_at[core]) core = other;
        patch_times = start_task;
        nbf_run_task(work, i, 0);
        free_at[core] += patch_times * (core % 4 == m.slow ? 2 : 1);
        end = fmax(end, free_at[core]);
    }
    return end;
}

/* As on OpenMP: the team is as large as any stage can use, and takes each stage worth sharing. */
static double time_of_job(const nbf_job *job, machine m) {
    static nbf_patch_fn *const timers[] = {[NBF_STAGE_PREPARE] = time_preparing,
                                           [NBF_STAGE_GROUP] = time_grouping,
                                           [NBF_STAGE_MULTIPLY] = time_multiplying,
                                           [NBF_STAGE_SUM] = time_summing};
    nbf_space spaces[NBF_STAGES];
    for (int stage = 0; stage < NBF_STAGES; stage++) {
        nbf_make_space(job, (nbf_stage)stage, timers[stage], &spaces[stage]);
        if (stage) spaces[stage - 1].work.then = &spaces[stage].work;
    }
    const int team = nbf_wanted_workers(&spaces->work, m.cores);
    double time = 0;
    for (nbf_work *w = &spaces->work; w; w = w->then) {
        nbf_cut_work(w, nbf_worth_sharing(w) ? team : 1);
        time += time_of_stage(w, m);
    }
    return time;
}

typedef struct score {
    double sum, worst;
    int count;
    char worst_case[64];
} score;

static void add_score(score *s, double efficiency, const char *name, int64_t m) {
    s->sum += efficiency;
    if (s->count++ && efficiency >= s->worst) return;
    s->worst = efficiency;
    snprintf(s->worst_case, sizeof s->worst_case, "%s, M=%" PRId64, name, m);
}

static const int core_counts[] = {4, 6, 8, 12, 16, 24, 32, 48, 64, 96};

/* By cores, by whether there is enough work, and by whether some are slow. */
static score scores[NBF_COUNT(core_counts)][2][2];

static void score_job(const nbf_job *job, const char *name) {
    const double alone = time_of_job(job, (machine){1, -1});
    for (size_t i = 0; i < NBF_COUNT(core_counts); i++) {
        const int cores = core_counts[i], slow = (cores + 2) / 4;
        const double even = time_of_job(job, (machine){cores, -1});
        const double uneven =
            fmax(time_of_job(job, (machine){cores, 1}), time_of_job(job, (machine){cores, 3}));
        score *s = scores[i][alone >= (double)(cores * ENOUGH_WORK)];
        add_score(&s[0], alone / cores / even, name, job->args.m);
        add_score(&s[1], alone / (cores - 0.5 * slow) / uneven, name, job->args.m);
    }
}

/* Layers that go in one call; those of experts all stand on one expert's weights. */
typedef struct product {
    const char *name;
    int64_t k, n[3];
    bool routed, x_per_choice;
} product;

static void score_rows(const nbf_layer *layers, size_t count, nbf_routing *routing,
                       const char *name) {
    static const int64_t rows[] = {1,  2,  3,   4,   8,   16,  24,  32,
                                   50, 64, 100, 128, 192, 256, 400, MOST_ROWS};
    for (size_t i = 0; i < NBF_COUNT(rows); i++) {
        const nbf_matmul_args args = {
            .size = sizeof args, .m = rows[i], .precision = NBF_PRECISION_INT8};
        nbf_job job;
        check(nbf_read_layers(layers, count, routing, &args, &job, &failure));
        check(nbf_plan_job(&job, NULL, &failure));
        job.args.workspace = allocate(job.workspace_bytes, 1);
        if (routing) check(nbf_write_route(&job, &failure));
        score_job(&job, name);
        free(job.args.workspace);
    }
}

static void score_product(const options *o, const shape *s, const product *p) {
    nbf_weights *weights[NBF_COUNT(p->n)] = {0};
    const size_t experts = (size_t)nbf_max(1, s->experts);
    const nbf_weights **each =
        (const nbf_weights **)allocate(NBF_COUNT(p->n) * experts, sizeof(nbf_weights *));
    nbf_layer layers[NBF_COUNT(p->n)];
    size_t count = 0;
    for (; count < NBF_COUNT(p->n) && p->n[count]; count++) {
        const nbf_tensor t =
            made_up_tensor(o, NBF_I4, &(layer){.n = p->n[count], .k = p->k}, NBF_NK);
        check(nbf_weights_pack(&t, NULL, &weights[count], &failure));
        for (size_t e = 0; e < experts; e++) each[count * experts + e] = weights[count];
        layers[count] = (nbf_layer){.size = sizeof *layers,
                                    .weights = p->routed ? NULL : weights[count],
                                    .experts = p->routed ? each + count * experts : NULL};
    }
    uint64_t seed = 1;
    int32_t *ids = allocate(MOST_ROWS, (size_t)nbf_max(1, s->choices) * sizeof *ids);
    choose_experts(ids, MOST_ROWS, s->choices, s->experts, &seed);
    nbf_routing routing = {.size = sizeof routing,
                           .experts = s->experts,
                           .choices = s->choices,
                           .ids = ids,
                           .weights = p->x_per_choice ? ids : NULL, /* they are never read */
                           .x_per_choice = p->x_per_choice};
    char name[48];
    snprintf(name, sizeof name, "%s %s", s->name, p->name);
    score_rows(layers, count, p->routed ? &routing : NULL, name);
    for (size_t i = 0; i < count; i++) nbf_weights_destroy(weights[i]);
    free((void *)each);
    free(ids);
}

static void score_shape(const options *o, const shape *s) {
    const int64_t d = s->hidden, ff = s->feed_forward;
    const product products[] = {{"q+k+v", d, {s->query, s->key_value, s->key_value}, false, false},
                                {"o", s->query, {d}, false, false},
                                {"gate+up", d, {ff, ff}, s->experts > 0, false},
                                {"down", ff, {d}, s->experts > 0, s->experts > 0}};
    for (size_t i = 0; i < NBF_COUNT(products); i++) score_product(o, s, &products[i]);
}

static void print_scores(bool slow, double target) {
    printf("\n%s\n%5s  %-69s  %s\n%5s  %5s %5s %5s %-51s  %5s %5s\n",
           slow ? "A quarter of the cores at half speed" : "All cores alike", "",
           "with enough work", "with less", "cores", "cases", "mean", "worst", "", "cases", "mean");
    for (size_t i = 0; i < NBF_COUNT(core_counts); i++) {
        const score *enough = &scores[i][true][slow], *less = &scores[i][false][slow];
        printf("%5d  %5d %4.0f%% %4.0f%% %-6s %.0f%%  %-39s  %5d %4.0f%%\n", core_counts[i],
               enough->count, 100 * enough->sum / enough->count, floor(100 * enough->worst),
               enough->worst >= target ? "meets" : "MISSES", 100 * target, enough->worst_case,
               less->count, 100 * less->sum / less->count);
    }
}

void run_simulation(const options *o) {
    static const char *const names[] = {"llama-3.2-1b", "llama-3.1-8b", "qwen3-30b-a3b"};
    for (size_t i = 0; i < NBF_COUNT(names); i++) score_shape(o, shape_named(names[i]));
    printf(
        "SIMULATED, not measured: the task lists of a block's calls, for M from 1 to %d, in the\n"
        "shapes of %s, %s and %s. Efficiency is one core's time over that of\n"
        "all, and over their joint speed. Enough work is %d us for each core.\n",
        MOST_ROWS, names[0], names[1], names[2], ENOUGH_WORK / 1000);
    print_scores(false, 0.9);
    print_scores(true, 0.8);
}
