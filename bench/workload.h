/* The linear layers that one token passes through. */
#ifndef NBF_BENCH_WORKLOAD_H
#define NBF_BENCH_WORKLOAD_H

#include "bench/options.h"
#include "console/relative_error.h"

typedef struct layer {
    int64_t n, k;    /* of one expert, if it has any */
    int64_t experts; /* or 0 */
    bool x_per_choice;
    size_t entry;         /* in the model, if there is one; of expert 0, if each has its own */
    nbf_weights *weights; /* a matrix, or a stack of experts */
    nbf_weights **each;   /* or each expert's */
    /* The first features (of expert 0) of the product with probe(), summed in double: from the
     * weights as they were before folding and packing, and from the file's before quantizing (or
     * NULL). */
    int64_t checked;
    double *expected, *original;
} layer;

typedef struct workload {
    const options *options;
    nbf_model *model;
    bool quantized; /* the model is, or is packed */
    layer *layers;
    size_t count;
    size_t copies; /* the layers are this many tokens' worth */
    /* If a model does not fit, the first `repeated` layers run in turn for `repeats` further calls.
     */
    size_t repeated, repeats;
    int64_t choices;        /* of experts, that a token makes */
    int64_t most_n, most_k; /* for one token, with all its choices */
} workload;

static inline size_t call_count(const workload *w) { return w->count + w->repeats; }

static inline const layer *layer_of_call(const workload *w, size_t call) {
    return &w->layers[call < w->repeated + w->repeats ? call % w->repeated : call - w->repeats];
}

/* The rows that a token has in a layer's product. */
static inline int64_t rows_of_token(const workload *w, const layer *l) {
    return l->experts ? w->choices : 1;
}

typedef struct shape {
    const char *name;
    int64_t blocks, hidden, query, key_value, head_length, feed_forward, vocabulary, experts,
        choices;
} shape;

const shape *shape_named(const char *name); /* or NULL */

/* Lists the layers of a shape or a model, without their weights, and says what they are. */
workload list_shape(const options *o, FILE *out);
workload list_model(const options *o, FILE *out);

/* Gives every layer its weights. */
void make_up_weights(workload *w, nbf_type type);
void load_weights(workload *w, nbf_type type);

void add_layer(workload *w, layer l);
void drop_weights(workload *w);
void destroy_workload(workload *w);

/* Made-up weights that lie as `orientation` says. The result borrows a buffer that the next call
 * may replace. */
nbf_tensor made_up_tensor(const options *o, nbf_type type, const layer *l,
                          nbf_orientation orientation);

/* Fills `x` with the start of one fixed, Gaussian row of activations. */
void probe(float *x, int64_t count);

/* Sets `l->checked` and returns that many sums, for free(). */
double *reference_sums(layer *l, const nbf_tensor *tensor, nbf_orientation orientation);

/* `reference` may be NULL. */
void add_errors(squares *s, const float *y, const double *reference, int64_t count);

#endif
