/* Made-up weights in the shapes of well-known models. */
#include "bench/workload.h"

#include <stdlib.h>
#include <unistd.h>

static const shape shapes[] = {
    {"llama-3.2-1b", 16, 2048, 2048, 512, 64, 8192, 128256, 0, 0},
    {"llama-3.2-3b", 28, 3072, 3072, 1024, 128, 8192, 128256, 0, 0},
    {"llama-3.1-8b", 32, 4096, 4096, 1024, 128, 14336, 128256, 0, 0},
    {"qwen2.5-0.5b", 24, 896, 896, 128, 64, 4864, 151936, 0, 0},
    {"smollm2-135m", 30, 576, 576, 192, 64, 1536, 49152, 0, 0},
    {"qwen3-4b", 36, 2560, 4096, 1024, 128, 9728, 151936, 0, 0},
    {"qwen3-30b-a3b", 48, 2048, 4096, 512, 128, 768, 151936, 128, 8},
};

const shape *shape_named(const char *name) {
    for (size_t i = 0; i < NBF_COUNT(shapes); i++)
        if (strcmp(name, shapes[i].name) == 0) return &shapes[i];
    return NULL;
}

/* In a quarter of the memory, as the widest weights that will be timed. */
static int64_t blocks_that_fit(const options *o, const shape *s) {
    int bits = o->weights.count ? 0 : 16;
    for (int i = 0; i < o->weights.count; i++)
        bits = (int)nbf_max(bits, nbf_type_bits((nbf_type)o->weights.values[i]));
    const int64_t room = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4;
    const int64_t block = 3 * s->experts * s->feed_forward * s->hidden * (bits + 1) / 8;
    return nbf_max(1, nbf_min(s->blocks, room / block));
}

static void list_transformer(workload *w, const shape *s, FILE *out) {
    const options *o = w->options;
    const int64_t d = s->hidden, ff = s->feed_forward, e = s->experts;
    const int64_t blocks = o->layers ? o->layers : e ? blocks_that_fit(o, s) : s->blocks;
    const layer block[] = {{.n = s->query, .k = d},
                           {.n = s->key_value, .k = d},
                           {.n = s->key_value, .k = d},
                           {.n = d, .k = s->query},
                           {.n = e, .k = d}, /* the router */
                           {.n = ff, .k = d, .experts = e},
                           {.n = ff, .k = d, .experts = e},
                           {.n = d, .k = ff, .experts = e, .x_per_choice = true}};
    w->choices = o->choices ? o->choices : s->choices;
    for (int64_t b = 0; b < blocks; b++)
        for (size_t i = 0; i < NBF_COUNT(block); i++)
            if (block[i].n) add_layer(w, block[i]);
    fprintf(out, "Made-up weights in the shape of %s.\n", s->name);
    if (o->layers) return;
    w->repeated = w->count;
    w->repeats = w->count / (size_t)blocks * (size_t)(s->blocks - blocks);
    add_layer(w, (layer){.n = s->vocabulary, .k = d});
    if (w->repeats)
        fprintf(out,
                "Scaled: %" PRId64 " of its %" PRId64
                " blocks fit, and run in turn to make up a token.\n",
                blocks, s->blocks);
}

static void list_matrix(workload *w, const char *text) {
    char *end = NULL;
    const int64_t n = strtoll(text, &end, 10), k = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
    int64_t count = 0;
    if (*end || n < 1 || k < 1 || !nbf_multiply_sizes(n, k, &count))
        die(2, "--shape: '%s' is neither NxK nor a model that --help lists", text);
    const int64_t outgrows_cache = nbf_min(nbf_ceil_div((int64_t)1 << 30, count), 1 << 14);
    w->copies = (size_t)(w->options->layers ? w->options->layers : outgrows_cache);
    for (size_t i = 0; i < w->copies; i++) add_layer(w, (layer){.n = n, .k = k});
}

workload list_shape(const options *o, FILE *out) {
    workload w = {.options = o, .copies = 1};
    const shape *s = shape_named(o->shape);
    if (s) {
        list_transformer(&w, s, out);
    } else {
        list_matrix(&w, o->shape);
        fprintf(out, "Made-up weights: %zu of %s in turn. A token is one matmul.\n", w.copies,
                o->shape);
    }
    return w;
}

/* Random bytes that are also finite, normal f16, bf16 or f32 values of either sign, below 1. */
static const uint8_t *noise(size_t bytes) {
    static uint64_t *pool, seed;
    static size_t words;
    const size_t slack = 1 << 16;
    if (words < bytes / 8 + 1 + slack) {
        free(pool);
        words = bytes / 8 + 1 + slack;
        pool = allocate(words, sizeof *pool);
        for (size_t i = 0; i < words; i++)
            pool[i] = (next_random(&seed) & 0x83ff83ff83ff83ff) | 0x3800380038003800;
    }
    return (const uint8_t *)(pool + next_random(&seed) % slack);
}

nbf_tensor made_up_tensor(const options *o, nbf_type type, const layer *l,
                          nbf_orientation orientation) {
    const int n_axis = orientation == NBF_KN, k_axis = !n_axis;
    nbf_tensor t = {.size = sizeof t, .type = type, .rank = 2};
    t.shape[n_axis] = l->n * nbf_max(1, l->experts);
    t.shape[k_axis] = l->k;
    const uint8_t *bytes =
        noise((size_t)(t.shape[n_axis] * l->k * nbf_max(nbf_type_bits(type), 16) / 8) + 4096);
    t.data = bytes;
    if (nbf_type_bits(type) > 8) return t;
    t.scale = (nbf_grid){.type = NBF_F16, .data = bytes + 1024};
    t.scale.block[n_axis] = 1;
    t.scale.block[k_axis] = o->block;
    if (o->offsets == NBF_OFFSET_NONE) return t;
    t.offset_kind = o->offsets;
    t.offset = t.scale;
    t.offset.data = bytes + 2048;
    if (o->offsets == NBF_OFFSET_SUBTRACTED) t.offset.type = type;
    return t;
}

void make_up_weights(workload *w, nbf_type type) {
    char what[64];
    snprintf(what, sizeof what, "packing %s weights", weights_name(type));
    for (size_t i = 0; i < w->count; i++) {
        layer *l = &w->layers[i];
        progress_step(what, i, w->count);
        const nbf_tensor t = made_up_tensor(w->options, type, l, NBF_NK);
        check(nbf_weights_pack(&t, NULL, &l->weights, &failure));
        if (i < 8 || i + 1 == w->count) l->expected = reference_sums(l, &t, NBF_NK);
    }
}
