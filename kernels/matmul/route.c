#include "kernels/matmul/route.h"

/* It follows the key. The counts are only for sorting. */
typedef struct route {
    int64_t *band_count;
    nbf_band *bands;
    int32_t *choices; /* by expert */
    int32_t *counts;  /* for each expert, and then for none */
} route;

static route route_of(const nbf_job *job) {
    route r = {.band_count = (void *)nbf_workspace_at(job, NBF_SHARED_LINE)};
    r.bands = (void *)(r.band_count + 1);
    r.choices = (void *)(r.bands + job->bands + 1);
    r.counts = r.choices + job->rows;
    return r;
}

int64_t nbf_route_bytes(const nbf_job *job) {
    if (!nbf_is_routed(job)) return 0;
    return (int64_t)sizeof(int64_t) + (job->bands + 1) * (int64_t)sizeof(nbf_band) +
           (job->rows + job->routing.experts + 1) * (int64_t)sizeof(int32_t);
}

static int32_t id_at(const nbf_routing *r, int64_t token, int64_t choice) {
    return (int32_t)nbf_get_bits(r->ids, token * r->ids_stride + choice, 32);
}

static int64_t expert_of(const nbf_routing *r, int32_t id) { return id < 0 ? r->experts : id; }

static nbf_status count_choices(const nbf_job *job, int32_t *counts, nbf_error *error) {
    const nbf_routing *r = &job->routing;
    memset(counts, 0, (size_t)(r->experts + 1) * sizeof *counts);
    for (int64_t token = 0; token < job->args.m; token++) {
        for (int64_t choice = 0; choice < r->choices; choice++) {
            const int32_t id = id_at(r, token, choice);
            if (id >= r->experts || id < (r->skips ? -1 : 0))
                return NBF_FAIL(error, NBF_INVALID,
                                "choice %" PRId64 " of token %" PRId64 " is %" PRId32
                                ", which is not among the %" PRId64 " experts",
                                choice, token, id, r->experts);
            counts[expert_of(r, id)]++;
        }
    }
    return NBF_OK;
}

/* Only the experts that are chosen get checked, so a call's cost does not grow with the others. */
static nbf_status check_expert(const nbf_job *job, const nbf_job_layer *layer, int64_t expert,
                               nbf_error *error) {
    const nbf_weights *w = layer->given.experts[expert];
    NBF_TRY(nbf_require(w, "it", error));
    if (w->features != layer->n || w->k != job->k)
        return NBF_FAIL(error, NBF_INVALID,
                        "its shape is [%" PRId64 ", %" PRId64 "], but expert 0 has [%" PRId64
                        ", %" PRId64 "]",
                        w->features, w->k, layer->n, job->k);
    const nbf_method method = nbf_method_for(job, w, job->band_rows);
    const nbf_activations x = nbf_activations_for(job, w, &method);
    if (nbf_same_activations(&x, &job->prepared[layer->prepared].x)) return NBF_OK;
    return NBF_FAIL(error, NBF_UNSUPPORTED,
                    "it takes x in another precision, block or layout than expert 0 does");
}

static nbf_status check_experts(const nbf_job *job, const int32_t *counts, nbf_error *error) {
    for (int i = 0; i < job->layer_count; i++)
        for (int64_t e = 0; job->layers[i].given.experts && e < job->routing.experts; e++)
            if (counts[e])
                NBF_TRY_IN(check_expert(job, &job->layers[i], e, error), error,
                           "layer %d, expert %" PRId64, i, e);
    return NBF_OK;
}

/* The band after `band`, as yet without rows. Skipped choices take next to no time. */
static nbf_band next_band(const nbf_job *job, const nbf_band *band) {
    const int64_t time = nbf_is_skipped(job, band) ? 1 : nbf_weight_time(job->layers, band->rows);
    return (nbf_band){.first = band->first + band->rows,
                      .place = band->place + nbf_band_room(band->rows),
                      .before = band->before + time};
}

/* Gives each expert bands of like length, and turns its count into its first choice. */
static void make_bands(const nbf_job *job, route r) {
    nbf_band *band = r.bands;
    *band = (nbf_band){0};
    for (int32_t expert = 0; expert <= job->routing.experts; expert++) {
        int64_t left = r.counts[expert];
        r.counts[expert] = (int32_t)band->first;
        for (; left > 0; band++) {
            const int64_t even = nbf_ceil_div(left, nbf_ceil_div(left, job->band_rows));
            band->expert = expert;
            band->rows = (int32_t)nbf_min(left, nbf_band_width(even));
            left -= band->rows;
            band[1] = next_band(job, band);
        }
    }
    *r.band_count = band - r.bands;
}

nbf_status nbf_write_route(const nbf_job *job, nbf_error *error) {
    const nbf_routing *routing = &job->routing;
    const route r = route_of(job);
    NBF_TRY(count_choices(job, r.counts, error));
    NBF_TRY(check_experts(job, r.counts, error));
    make_bands(job, r);
    for (int64_t token = 0, row = 0; token < job->args.m; token++)
        for (int64_t choice = 0; choice < routing->choices; choice++, row++)
            r.choices[r.counts[expert_of(routing, id_at(routing, token, choice))]++] = (int32_t)row;
    return NBF_OK;
}

int64_t nbf_band_count(const nbf_job *job) {
    return nbf_is_routed(job) ? *route_of(job).band_count : job->bands;
}

nbf_band nbf_band_at(const nbf_job *job, int64_t index) {
    if (nbf_is_routed(job)) return route_of(job).bands[index];
    if (index == job->bands) {
        const nbf_band last = nbf_band_at(job, index - 1);
        return next_band(job, &last);
    }
    const int64_t first = index * job->band_rows;
    return (nbf_band){.first = first,
                      .place = first,
                      .before = index * nbf_weight_time(job->layers, job->band_rows),
                      .rows = (int32_t)nbf_min(job->band_rows, job->rows - first)};
}

int64_t nbf_row_in_band(const nbf_job *job, const nbf_band *band, int64_t row) {
    return nbf_is_routed(job) ? route_of(job).choices[band->first + row] : band->first + row;
}

uint8_t *nbf_band_start(const nbf_job *job, const nbf_prepared *prepared, const nbf_band *band) {
    if (prepared->tokens && band->rows == 1)
        return nbf_token_start(job, prepared, nbf_row_in_band(job, band, 0) / job->routing.choices);
    return nbf_workspace_at(job, prepared->bands + band->place * prepared->x.row_bytes);
}
