/* A token deep in a conversation: attention over a made-up cache, and the linear layers. */
#include "bench/experiments.h"
#include "bench/forward.h"

#include <stdlib.h>

enum { MOST_CACHE = 1 << 30, ROUNDS = 9 };

typedef struct deep {
    nbf_attention_args args;
    nbf_attention_plan plan;
    span *caches; /* K and V of each block that fits; the others take turns with those */
    int64_t stored, blocks;
} deep;

static size_t bytes_in(nbf_cache_type type, int64_t count) {
    size_t bytes = 0;
    check(nbf_gguf_size((int)type, 1, &count, &bytes, &failure));
    return bytes;
}

/* Any 16 bits of it are a scale, or part of a value, from 2^-7 to 2^-6 in f16. */
static span made_up_cache(nbf_cache_type type, int64_t count, uint64_t *seed) {
    const size_t bytes = bytes_in(type, count), words = bytes / 8 + 1;
    const uint64_t exponents = type == NBF_CACHE_F32 || type == NBF_CACHE_BF16 ? 0x3c00 : 0x2000;
    uint64_t *data = nbf_allocate(8 * words);
    if (!data) die(1, "out of memory for %zu bytes of cache", bytes);
    for (size_t i = 0; i < words; i++)
        data[i] = (next_random(seed) & 0x83ff83ff83ff83ff) | exponents * 0x0001000100010001;
    return (span){data, bytes};
}

static deep make_caches(const options *o, const shape *s, nbf_cache_type type, int64_t keys) {
    deep d = {.args = {.size = sizeof d.args,
                       .keys = keys,
                       .heads = s->query / s->head_length,
                       .kv_heads = s->key_value / s->head_length,
                       .key_length = s->head_length,
                       .k.type = type,
                       .v.type = type,
                       .causal = true,
                       .isa = o->isa},
              .plan = NBF_INIT(nbf_attention_plan),
              .blocks = o->layers ? o->layers : s->blocks};
    const int64_t fitting = MOST_CACHE / 2 / (int64_t)bytes_in(type, keys * s->key_value);
    d.stored = nbf_max(1, nbf_min(d.blocks, fitting));
    d.caches = allocate((size_t)(2 * d.stored), sizeof *d.caches);
    uint64_t seed = 0;
    for (int64_t i = 0; i < 2 * d.stored; i++)
        d.caches[i] = made_up_cache(type, keys * s->key_value, &seed);
    return d;
}

static void free_caches(const deep *d) {
    for (int64_t i = 0; i < 2 * d->stored; i++) nbf_free((void *)d->caches[i].data);
    free(d->caches);
}

/* Of the blocks that are stored. */
static double time_attention(const deep *d) {
    nbf_attention_args args = d->args;
    const double start = seconds_now();
    for (int64_t i = 0; i < d->stored; i++) {
        args.k.data = d->caches[2 * i].data;
        args.v.data = d->caches[2 * i + 1].data;
        check(nbf_attention(&args, &failure));
    }
    return seconds_now() - start;
}

static void measure(deep *d, const forward *linear) {
    nbf_attention_args *a = &d->args;
    const size_t values = (size_t)(a->tokens * a->heads * a->key_length);
    float *q = allocate(values, sizeof *q);
    probe(q, (int64_t)values);
    a->q = q;
    a->out = allocate(values, sizeof *q);
    check(nbf_attention_query(a, &d->plan, &failure));
    a->workspace = allocate(a->workspace_bytes = d->plan.workspace_bytes, 1);
    const reader plain = fastest_reader(d->caches, (size_t)(2 * d->stored), d->plan.threads);
    double attention[ROUNDS], whole[ROUNDS], shares[ROUNDS];
    size_t rounds = 0;
    for (const double start = seconds_now();
         rounds < ROUNDS && (rounds < 3 || seconds_now() < start + 10); rounds++) {
        const double limit = time_read(&plain), taken = time_attention(d);
        shares[rounds] = limit / taken;
        attention[rounds] = taken * (double)d->blocks / (double)d->stored;
        whole[rounds] = attention[rounds] + time_forward(linear);
    }
    const double ms = 1e3 / (double)a->tokens;
    progress("%s", "");
    printf("%7" PRId64 " %5" PRId64 " %7d %9.4g %10.4g %8.0f%% %12.1f  %s\n", a->keys - a->tokens,
           a->tokens, d->plan.threads, ms * median(whole, rounds), ms * median(attention, rounds),
           100 * median(shares, rounds), 1e-6 * (double)a->workspace_bytes, d->plan.kernel);
    free(q);
    free(a->out);
    free(a->workspace);
}

static void run_caches(const options *o, const shape *s, const forward *linear) {
    for (int c = 0; c < o->caches.count; c++) {
        for (int i = 0; i < o->depths.count; i++) {
            progress("timing a depth of %" PRId64, o->depths.values[i]);
            deep d = make_caches(o, s, (nbf_cache_type)o->caches.values[c],
                                 o->depths.values[i] + linear->args.m);
            d.args.tokens = linear->args.m;
            d.args.threads = linear->args.threads;
            d.args.precision = linear->args.precision;
            measure(&d, linear);
            free_caches(&d);
        }
    }
}

void run_depth(const options *o) {
    const shape *s = shape_named(o->shape);
    if (!s) die(2, "--depth needs a --shape that --help lists");
    const nbf_type weights = o->weights.count ? (nbf_type)o->weights.values[0] : NBF_I4;
    const nbf_precision precision =
        o->precisions.count ? (nbf_precision)o->precisions.values[0] : NBF_PRECISION_INT8;
    workload w = list_shape(o, stdout);
    printf("They are %s, and the cache is made up too.\n\n%7s %5s %7s %9s %10s %9s %12s  %s\n",
           weights_name(weights), "depth", "m", "threads", "ms/token", "attention", "of limit",
           "workspace MB", "kernel");
    make_up_weights(&w, weights);
    for (int m = 0; m < o->rows.count; m++) {
        for (int t = 0; t < o->threads.count; t++) {
            forward linear =
                make_forward(&w, o->rows.values[m], (int)o->threads.values[t], precision);
            run_caches(o, s, &linear);
            destroy_forward(&linear);
        }
    }
    destroy_workload(&w);
    puts("\nattention: its part of ms/token.\n"
         "of limit: its speed against a plain read of the cache, timed in turn.");
}
