/* Chooses a job's kernels, and lays out its workspace. */
#include "kernels/matmul/route.h"

static uint64_t hash_of(uint64_t hash, const int64_t *facts, size_t count) {
    for (size_t i = 0; i < count; i++) hash = nbf_hash(hash, (uint64_t)facts[i]);
    return hash;
}

/* Whether a layer's experts may each have an order of K of their own. */
static bool has_many_orders(const nbf_job_layer *layer) {
    return layer->given.experts && nbf_k_order(layer->weights);
}

/* A preparation's key is everything that its activations depend on, but for x itself. */
static void choose_preparation(nbf_job *job, int index) {
    nbf_job_layer *layer = &job->layers[index];
    const nbf_activations x = nbf_activations_for(job, layer->weights, &layer->method);
    const int64_t alone = has_many_orders(layer) ? 1 + index : 0;
    int64_t facts[] = {0, job->args.m, job->k, x.limbs, x.group, x.fields, alone};
    memcpy(facts, x.layout->name, sizeof *facts);
    const uint64_t key = hash_of(layer->weights->order_hash, facts, NBF_COUNT(facts));
    for (layer->prepared = 0; layer->prepared < job->prepared_count; layer->prepared++)
        if (job->prepared[layer->prepared].key == key) return;
    job->prepared[job->prepared_count++] = (nbf_prepared){.x = x, .key = key, .layer = index};
    job->key = nbf_hash(job->key, key);
}

/* Returns the rows that the bands may take in the workspace. Bands never depend on the threads,
 * since in f32 a band of one row has sums of its own. A single token's experts all read its own
 * band, so its choices are not grouped. */
static int64_t choose_bands(nbf_job *job) {
    const int64_t rows = job->rows;
    if (nbf_is_routed(job)) {
        job->band_rows = job->args.m == 1 ? 1 : NBF_TILE_ROWS;
        const int64_t enough = job->routing.experts + 1 + rows / NBF_TILE_ROWS;
        job->bands = nbf_min(rows, nbf_max(job->routing.choices, enough));
        return rows + nbf_min(rows, job->bands * (NBF_STRIP - 1));
    }
    job->bands = nbf_ceil_div(rows, NBF_TILE_ROWS);
    job->band_rows = rows ? nbf_band_width(nbf_ceil_div(rows, job->bands)) : 0;
    return nbf_band_room(rows);
}

/* Sets `*place` to the end of the workspace, and moves that on. False if it overflows. */
static bool reserve(int64_t *end, int64_t rows, int64_t row_bytes, int64_t *place) {
    int64_t bytes = 0;
    if (!nbf_multiply_sizes(rows, row_bytes, &bytes)) return false;
    *place = *end;
    *end += bytes;
    return true;
}

static bool lay_out_workspace(nbf_job *job, int64_t room) {
    const nbf_routing *r = &job->routing;
    int64_t end = NBF_SHARED_LINE + nbf_round_up(nbf_route_bytes(job), NBF_SHARED_LINE);
    bool fits = true;
    for (nbf_prepared *p = job->prepared; p < job->prepared + job->prepared_count; p++) {
        if (nbf_is_routed(job) && !r->x_per_choice && !has_many_orders(&job->layers[p->layer]))
            fits &= reserve(&end, job->args.m * nbf_band_room(1), p->x.row_bytes, &p->tokens);
        fits &= reserve(&end, nbf_round_up(room, 2), p->x.row_bytes, &p->bands);
    }
    for (nbf_job_layer *l = job->layers; r->weights && l < job->layers + job->layer_count; l++) {
        l->results_stride = nbf_round_up(l->n, NBF_SHARED_LINE / sizeof(float));
        fits &= reserve(&end, job->rows, l->results_stride * (int64_t)sizeof(float), &l->results);
    }
    job->workspace_bytes = (size_t)end + NBF_SHARED_LINE; /* which aligning it may take */
    return fits;
}

nbf_status nbf_plan_job(nbf_job *job, const nbf_kernels *kernels, nbf_error *error) {
    if (!kernels) NBF_TRY(nbf_require_kernels(job->args.isa, &kernels, error));
    job->kernels = kernels;
    while (!kernels->converters) kernels = kernels->base;
    job->converters = kernels->converters;

    const nbf_routing *r = &job->routing;
    const int64_t room = choose_bands(job);
    const int64_t facts[] = {r->experts, r->choices, r->x_per_choice, r->skips};
    job->key = hash_of(0, facts, NBF_COUNT(facts));
    job->prepared_count = 0;
    for (int i = 0; i < job->layer_count; i++) {
        job->layers[i].method = nbf_method_for(job, job->layers[i].weights, job->band_rows);
        choose_preparation(job, i);
    }
    if (lay_out_workspace(job, room)) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "the workspace for m %" PRId64 " and K %" PRId64 " overflows", job->args.m,
                    job->k);
}
