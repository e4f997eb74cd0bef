#include "bench/experiments.h"

#include "bench/forward.h"

#include <math.h>
#include <stdlib.h>

enum { ROUNDS = 11 };

static double timed_forward(const void *p) { return time_forward(p); }

typedef struct weight_kind {
    const char *name;
    int64_t block;
    nbf_offset_kind offsets;
    int64_t n, k;
} weight_kind;

static weight_kind sized(int64_t n, int64_t k) {
    return (weight_kind){"", 32, NBF_OFFSET_NONE, n, k};
}

/* `o` must outlive the result. */
static workload matrices(options *o, weight_kind f, nbf_type type, size_t copies) {
    o->block = f.block;
    o->offsets = f.offsets;
    workload w = {.options = o, .copies = copies};
    for (size_t i = 0; i < copies; i++) add_layer(&w, (layer){.n = f.n, .k = f.k});
    make_up_weights(&w, type);
    return w;
}

typedef struct run {
    const workload *workload;
    int64_t m;
    int threads;
} run;

/* One row is judged per byte, and more rows per operation. */
static double cost_ratio(run a, run b, nbf_precision precision, int rounds) {
    forward first = make_forward(a.workload, a.m, a.threads, precision);
    forward second = make_forward(b.workload, b.m, b.threads, precision);
    const layer *la = a.workload->layers, *lb = b.workload->layers;
    const double work = b.m == 1 ? second.bytes / first.bytes
                                 : (double)(b.m * lb->n * lb->k) / (double)(a.m * la->n * la->k);
    const double ratio = paired(timed_forward, &first, timed_forward, &second, rounds) / work;
    check_forward(&second);
    destroy_forward(&first);
    destroy_forward(&second);
    return ratio;
}

static void sweep_weight_kinds(options o, nbf_type type) {
    static const weight_kind weight_kinds[] = {
        {"zero points", 32, NBF_OFFSET_SUBTRACTED, 2048, 2048},
        {"added offsets", 32, NBF_OFFSET_ADDED, 2048, 2048},
        {"block 16", 16, NBF_OFFSET_NONE, 2048, 2048},
        {"block 64", 64, NBF_OFFSET_NONE, 2048, 2048},
        {"block 256", 256, NBF_OFFSET_NONE, 2048, 2048},
        {"whole rows", 0, NBF_OFFSET_NONE, 2048, 2048},
        {"ragged K", 32, NBF_OFFSET_NONE, 2048, 2035},
        {"ragged N", 32, NBF_OFFSET_NONE, 2055, 2048},
    };
    const size_t copies = type == NBF_I4 ? 96 : 48;
    workload base = matrices(&o, sized(2048, 2048), type, copies);
    printf("\n%s against block 32 on 2048x2048: cost per byte at M=1, per operation at M=64\n"
           "  %-14s %16s %16s %16s\n",
           weights_name(type), "", "int8", "int16", "f32");
    for (size_t i = 0; i < NBF_COUNT(weight_kinds); i++) {
        workload other = matrices(&o, weight_kinds[i], type, copies);
        workload base_part = base, other_part = other;
        base_part.count = other_part.count = 2;
        double worst = 0;
        printf("  %-14s", weight_kinds[i].name);
        for (int p = NBF_PRECISION_INT8; p >= 0; p--) {
            const double one =
                cost_ratio((run){&base, 1, 1}, (run){&other, 1, 1}, (nbf_precision)p, ROUNDS);
            const double many = cost_ratio((run){&base_part, 64, 1}, (run){&other_part, 64, 1},
                                           (nbf_precision)p, ROUNDS);
            printf("      %5.2f %5.2f", one, many);
            worst = fmax(worst, fmax(one, many));
        }
        printf("  %s 1.3\n", worst <= 1.3 ? "within" : "MISSES");
        destroy_workload(&other);
    }
    destroy_workload(&base);
}

static void sweep_rows(options o) {
    puts("\nRows, int4");
    workload large = matrices(&o, sized(2048, 2048), NBF_I4, 128);
    workload small = matrices(&o, sized(256, 1024), NBF_I4, 1);
    char what[80];
    for (int threads = 1; threads <= 2; threads++) {
        snprintf(what, sizeof what, "time of M=2 over M=1, int8, %d thread(s)", threads);
        report(what,
               2 * cost_ratio((run){&large, 1, threads}, (run){&large, 2, threads},
                              NBF_PRECISION_INT8, 21),
               1.3);
    }
    for (int p = NBF_PRECISION_INT8; p >= 0; p--) {
        double worst = 0;
        int64_t where = 0;
        for (int64_t m = 2; m <= 512; m++) {
            const workload *w = m <= 8 ? &large : &small;
            double ratio = cost_ratio((run){w, m - 1, 1}, (run){w, m, 1}, (nbf_precision)p, 3);
            if (ratio > 1.1)
                ratio = cost_ratio((run){w, m - 1, 1}, (run){w, m, 1}, (nbf_precision)p, 21);
            if (ratio <= worst) continue;
            worst = ratio;
            where = m;
        }
        snprintf(what, sizeof what,
                 "%s: worst cost per row of M over M-1, up to 512 (M=%" PRId64 ")",
                 nbf_precision_name((nbf_precision)p), where);
        report(what, worst, 1.3);
    }
    destroy_workload(&large);
    destroy_workload(&small);
}

static void sweep_sizes(options o) {
    puts("\nSizes, int4 by int8");
    for (size_t copies = 4; copies <= 1024; copies *= 256) {
        workload w = matrices(&o, sized(576, 576), NBF_I4, copies);
        char what[80];
        snprintf(what, sizeof what, "576x576 from %s: time on 2 threads over 1",
                 copies > 4 ? "memory" : "cache");
        forward one = make_forward(&w, 1, 1, NBF_PRECISION_INT8), two = one;
        two.args.threads = 2;
        report(what, paired(timed_forward, &one, timed_forward, &two, 101), 1.02);
        destroy_forward(&one);
        destroy_workload(&w);
    }
    workload base = matrices(&o, sized(2048, 2048), NBF_I4, 100);
    workload large = matrices(&o, sized(6400, 6560), NBF_I4, 10);
    report("ten times the weights: cost per byte, M=1",
           cost_ratio((run){&base, 1, 1}, (run){&large, 1, 1}, NBF_PRECISION_INT8, ROUNDS), 1.1);
    workload base_part = base, large_part = large;
    base_part.count = large_part.count = 1;
    report(
        "ten times the weights: cost per operation, M=64",
        cost_ratio((run){&base_part, 64, 1}, (run){&large_part, 64, 1}, NBF_PRECISION_INT8, ROUNDS),
        1.1);
    report("ten times the rows: cost per operation, M=1280",
           cost_ratio((run){&base_part, 128, 1}, (run){&base_part, 1280, 1}, NBF_PRECISION_INT8,
                      ROUNDS),
           1.1);
    destroy_workload(&base);
    destroy_workload(&large);
}

static void sweep_prefill(options o) {
    puts("\nPrefill, int4 by int8");
    workload narrow = matrices(&o, sized(1536, 576), NBF_I4, 4);
    forward wide = make_forward(&narrow, 64, 1, NBF_PRECISION_INT8), half = wide;
    for (half.args.y_type = NBF_F16; half.args.y_type <= NBF_BF16; half.args.y_type++) {
        char what[80];
        snprintf(what, sizeof what, "y in %s over f32, K=576, M=64",
                 nbf_type_name(half.args.y_type));
        report(what, paired(timed_forward, &wide, timed_forward, &half, 101), 1.1);
    }
    destroy_forward(&wide);
    destroy_workload(&narrow);
    workload usual = matrices(&o, sized(2048, 8192), NBF_I4, 1);
    workload longest = matrices(&o, sized(2048, 32768), NBF_I4, 1);
    report("K=32768 over 8192: cost per operation, M=128",
           cost_ratio((run){&usual, 128, 1}, (run){&longest, 128, 1}, NBF_PRECISION_INT8, 21), 1.1);
    destroy_workload(&usual);
    destroy_workload(&longest);
}

/* Each of these allocates its result, so all of them pay for fresh pages. */
typedef struct conversion {
    nbf_tensor tensor;
    nbf_weights_options options;
    size_t bytes;
} conversion;

static double timed_copy(const void *context) {
    static void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    const conversion *c = context;
    const double start = seconds_now();
    void *out = nbf_allocate(c->bytes);
    if (!out) die(1, "out of memory");
    copy(out, c->tensor.data, c->bytes);
    const double taken = seconds_now() - start;
    nbf_free(out);
    return taken;
}

static double timed_pack(const void *context) {
    const conversion *c = context;
    nbf_weights *w = NULL;
    const double start = seconds_now();
    check(nbf_weights_pack(&c->tensor, &c->options, &w, &failure));
    const double taken = seconds_now() - start;
    nbf_weights_destroy(w);
    return taken;
}

static double timed_fold(const void *context) {
    const nbf_shape_op transpose = nbf_swap_of_last_axes(2);
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    const double start = seconds_now();
    check(nbf_fold(&((const conversion *)context)->tensor, &transpose, 1, &folded, &failure));
    const double taken = seconds_now() - start;
    nbf_tensor_release(&folded);
    return taken;
}

static void sweep_conversions(options o) {
    puts("\nConversions of 16384x8192: time over a memcpy of the same bytes, all into new memory");
    const layer l = {.n = 16384, .k = 8192};
    for (int i = 0; i < 4; i++) {
        const nbf_type type = i < 2 ? NBF_I4 : NBF_I8;
        conversion c = {
            .options = {.size = sizeof c.options, .orientation = (nbf_orientation)(i % 2)}};
        c.tensor = made_up_tensor(&o, type, &l, c.options.orientation);
        check(nbf_weights_packed_size(&c.tensor, &c.options, &c.bytes, &failure));
        char what[80];
        snprintf(what, sizeof what, "packing %s from %s (%.2f bits each)", weights_name(type),
                 i % 2 ? "[K,N]" : "[N,K]", 8 * (double)c.bytes / (double)(l.n * l.k));
        report(what, paired(timed_copy, &c, timed_pack, &c, ROUNDS), 3);
        if (i == 1)
            report("folding a transpose into int4", paired(timed_copy, &c, timed_fold, &c, ROUNDS),
                   5);
    }
}

/* Outliers swamp the sums, and with them any relative error. So their weights are zero here, which
 * leaves the harm that they do to the channels that share their scale. */
static double outlier_error(nbf_precision precision, float outlier, bool weighted) {
    enum { N = 512, K = 2048, EVERY = 128 };
    static float w[N][K], x[K], y[N];
    static char workspace[1 << 15];
    uint64_t seed = 1;
    for (int i = 0; i < N * K; i++)
        w[i / K][i % K] = weighted || i % EVERY ? next_gaussian(&seed) : 0;
    for (int k = 0; k < K; k++) x[k] = next_gaussian(&seed) * (k % EVERY ? 1 : outlier);
    const nbf_tensor dense = {
        .size = sizeof dense, .type = NBF_F32, .rank = 2, .shape = {N, K}, .data = w};
    const nbf_quantize_options how = {.size = sizeof how, .type = NBF_I4, .block = {1, 32}};
    const nbf_matmul_args args = {.size = sizeof args,
                                  .m = 1,
                                  .x = x,
                                  .y = y,
                                  .precision = precision,
                                  .workspace = workspace,
                                  .workspace_bytes = sizeof workspace};
    nbf_tensor codes = NBF_INIT(nbf_tensor);
    nbf_weights *weights = NULL;
    check(nbf_quantize(&dense, &how, &codes, &failure));
    check(nbf_dequantize(&codes, NBF_F32, w, sizeof w, &failure));
    check(nbf_weights_pack(&codes, NULL, &weights, &failure));
    check(nbf_matmul(weights, &args, &failure));
    nbf_weights_destroy(weights);
    nbf_tensor_release(&codes);
    squares s = {0};
    for (int n = 0; n < N; n++) {
        double sum = 0;
        for (int k = 0; k < K; k++) sum += (double)x[k] * w[n][k];
        add_squares(&s, y[n], sum);
    }
    return relative_error(s);
}

static void sweep_outliers(void) {
    static const char *const inputs[] = {"Gaussian", "one channel in 128 is 1000 times larger",
                                         "the same, with zero weights on those channels"};
    printf("\nRelative L2 error by activations %23s %8s %8s\n", "int8", "int16", "f32");
    for (int i = 0; i < 3; i++) {
        printf("  %-45s", inputs[i]);
        for (int p = NBF_PRECISION_INT8; p >= 0; p--)
            printf(" %8.1e", outlier_error((nbf_precision)p, i ? 1000 : 1, i < 2));
        putchar('\n');
    }
}

void run_sweep(const options *o) {
    show_progress = false;
    sweep_weight_kinds(*o, NBF_I4);
    sweep_weight_kinds(*o, NBF_I8);
    sweep_rows(*o);
    sweep_sizes(*o);
    sweep_prefill(*o);
    sweep_conversions(*o);
    sweep_outliers();
}
