#include "bench/workload.h"

#include <stdlib.h>

void add_layer(workload *w, layer l) {
    layer *layers = realloc(w->layers, (w->count + 1) * sizeof l);
    if (!layers) die(1, "out of memory for %zu layers", w->count);
    layers[w->count++] = l;
    w->layers = layers;
    w->most_n = nbf_max(w->most_n, l.n);
    w->most_k = nbf_max(w->most_k, l.k);
}

void drop_weights(workload *w) {
    for (layer *l = w->layers; l < w->layers + w->count; l++) {
        nbf_weights_destroy(l->weights);
        free(l->expected);
        free(l->original);
        *l = (layer){.n = l->n, .k = l->k, .entry = l->entry};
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
    l->checked = nbf_min(l->n, 512);
    nbf_tensor part = *tensor;
    if (orientation == NBF_NK &&
        (!part.order || part.order_axis == 1)) { /* the first rows of a tensor are a tensor */
        part.shape[0] = l->checked;
        part.bytes = part.scale.bytes = part.offset.bytes = 0;
    }
    const size_t count = (size_t)(part.shape[0] * part.shape[1]);
    float *values = allocate(count, sizeof *values), *x = allocate((size_t)l->k, sizeof *x);
    double *sums = allocate((size_t)l->checked, sizeof *sums);
    check(nbf_dequantize(&part, NBF_F32, values, count * sizeof *values, &failure));
    probe(x, l->k);
    for (int64_t n = 0; n < l->checked; n++)
        for (int64_t k = 0; k < l->k; k++)
            sums[n] += (double)x[k] * values[orientation == NBF_NK ? n * l->k + k : k * l->n + n];
    free(values);
    free(x);
    return sums;
}
