#include "bench/workload.h"

void add_layer(workload *w, layer l) {
    layer *layers = realloc(w->layers, (w->count + 1) * sizeof l);
    if (!layers) die(1, "out of memory for %zu layers", w->count);
    layers[w->count++] = l;
    w->layers = layers;
    w->most_n = nbf_max(w->most_n, l.n * rows_of_token(w, &l));
    w->most_k = nbf_max(w->most_k, l.k * rows_of_token(w, &l));
}

void drop_weights(workload *w) {
    for (layer *l = w->layers; l < w->layers + w->count; l++) {
        nbf_weights_destroy(l->weights);
        for (int64_t e = 0; l->each && e < l->experts; e++) nbf_weights_destroy(l->each[e]);
        free((void *)l->each);
        free(l->expected);
        free(l->original);
        *l = (layer){.n = l->n,
                     .k = l->k,
                     .experts = l->experts,
                     .x_per_choice = l->x_per_choice,
                     .entry = l->entry};
    }
}

void destroy_workload(workload *w) {
    drop_weights(w);
    free(w->layers);
    nbf_model_destroy(w->model);
}

void probe(float *x, int64_t count) {
    uint64_t seed = 0;
    for (int64_t i = 0; i < count; i++) x[i] = next_gaussian(&seed);
}

double *reference_sums(layer *l, const nbf_tensor *tensor, nbf_orientation orientation) {
    l->checked =
        nbf_min(l->n, orientation == NBF_NK ? 512 : 128); /* mirrored rows are slow to read */
    const nbf_weights_options as_it_lies = {.size = sizeof as_it_lies, .orientation = orientation};
    const size_t bytes = (size_t)l->k * sizeof(float);
    float *row = allocate(2, bytes), *x = row + l->k;
    double *sums = allocate((size_t)l->checked, sizeof *sums);
    nbf_weights *unpacked = NULL;
    check(nbf_weights_borrow(tensor, &as_it_lies, &unpacked, &failure));
    probe(x, l->k);
    for (int64_t n = 0; n < l->checked; n++) {
        check(nbf_weights_read_rows(unpacked, n, 1, NBF_F32, row, bytes, &failure));
        for (int64_t k = 0; k < l->k; k++) sums[n] += (double)x[k] * row[k];
    }
    nbf_weights_destroy(unpacked);
    free(row);
    return sums;
}

void add_errors(squares *s, const float *y, const double *reference, int64_t count) {
    for (int64_t n = 0; reference && n < count; n++) add_squares(s, y[n], reference[n]);
}
