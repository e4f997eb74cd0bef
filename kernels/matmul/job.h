/* One call: its checked arguments, its kernels and the layout of its workspace.
 *
 * The workspace, once aligned, holds these, each from the start of a line:
 *
 *   the key      that says what the rest is
 *   the route    with a routing: its bands, and the choices in their order (route.c)
 *   for each preparation of x
 *     tokens     with a routing, each token as a band of its own, which experts' bands copy
 *     bands      runs of rows that a tile takes together, in the kernel's layout
 *   for each layer
 *     results    with routing weights, each choice's row of f32, waiting to be summed */
#ifndef NBF_JOB_H
#define NBF_JOB_H

#include <nibfold/layers.h>

#include "kernels/registry/registry.h"
#include "runtime/work.h"

/* x is prepared in strips of this many rows, which fill whole lines in every layout. */
enum { NBF_STRIP = 8 };

/* One preparation of x, which all the layers that take it share. */
typedef struct nbf_prepared {
    nbf_activations x;
    uint64_t key;
    int layer;             /* the first that takes it */
    int64_t tokens, bands; /* their places in the workspace; 0 if there are none */
} nbf_prepared;

/* How a product is computed. */
typedef struct nbf_method {
    const nbf_kernel *kernel;
    nbf_isa isa; /* the kernel's */
    nbf_precision precision;
    unsigned arithmetic;
} nbf_method;

typedef struct nbf_job_layer {
    nbf_layer given;            /* with defaults filled in */
    const nbf_weights *weights; /* the given ones, or the first expert's */
    int64_t n;                  /* of one expert */
    nbf_method method;          /* for the longest band */
    int prepared;
    int64_t results, results_stride; /* their place in the workspace, and floats from row to row */
} nbf_job_layer;

typedef struct nbf_band {
    int64_t first;  /* its first row of x, or with a routing its first choice, in their order */
    int64_t place;  /* the rows that the bands before it take in the workspace */
    int64_t before; /* the time that they take to multiply: see nbf_weight_time */
    int32_t rows;
    int32_t expert; /* 0 without a routing; for skipped choices, the number of experts */
} nbf_band;

typedef struct nbf_job {
    nbf_matmul_args args; /* with defaults filled in, but for `threads` */
    nbf_routing routing;  /* likewise; all zero if there is none */
    const nbf_kernels *kernels;
    const nbf_converters *converters;
    int64_t k;
    int64_t rows;      /* that each layer multiplies: m, or m times the choices */
    int64_t band_rows; /* the most in a band */
    int64_t bands;     /* with a routing, the most that any ids can make */
    uint64_t key;
    size_t workspace_bytes;
    int layer_count, prepared_count;
    nbf_job_layer layers[NBF_MAX_LAYERS];
    nbf_prepared prepared[NBF_MAX_LAYERS];
} nbf_job;

/* arguments.c: each starts a job from what a caller gave, and checks all but the buffers. */
nbf_status nbf_read_matmul(const nbf_weights *weights, const nbf_matmul_args *args, nbf_job *job,
                           nbf_error *error);
nbf_status nbf_read_layers(const nbf_layer *layers, size_t count, const nbf_routing *routing,
                           const nbf_matmul_args *args, nbf_job *job, nbf_error *error);
nbf_status nbf_check_buffers(const nbf_job *job, nbf_error *error);

/* plan.c: chooses among `kernels`, or if that is NULL as the arguments say, and lays out the
 * workspace. */
nbf_status nbf_plan_job(nbf_job *job, const nbf_kernels *kernels, nbf_error *error);

/* method.c: the method for a band of `rows` rows, and the activations that it takes. */
nbf_method nbf_method_for(const nbf_job *job, const nbf_weights *w, int64_t rows);
nbf_activations nbf_activations_for(const nbf_job *job, const nbf_weights *w,
                                    const nbf_method *method);
bool nbf_same_activations(const nbf_activations *a, const nbf_activations *b);

/* nbf_matmul on the given kernels, which need not be registered. NULL follows `args`. */
nbf_status nbf_matmul_on(const nbf_kernels *kernels, const nbf_weights *weights,
                         const nbf_matmul_args *args, nbf_error *error);

NBF_INLINE bool nbf_is_routed(const nbf_job *job) { return job->routing.experts > 0; }

NBF_INLINE uint8_t *nbf_workspace_at(const nbf_job *job, int64_t place) {
    uint8_t *start = job->args.workspace;
    return start + (0 - (uintptr_t)start) % NBF_SHARED_LINE + place;
}

/* The rows that a band has room for, side by side, and those that it takes in the workspace. */
NBF_INLINE int nbf_band_width(int64_t rows) {
    return (int)(rows <= NBF_STRIP ? rows : nbf_round_up(rows, NBF_STRIP));
}

NBF_INLINE int64_t nbf_band_room(int64_t rows) {
    return nbf_round_up(rows, rows > NBF_STRIP ? NBF_STRIP : 2);
}

/* A token's own band. */
NBF_INLINE uint8_t *nbf_token_start(const nbf_job *job, const nbf_prepared *prepared,
                                    int64_t token) {
    return nbf_workspace_at(job,
                            prepared->tokens + token * nbf_band_room(1) * prepared->x.row_bytes);
}

/* The weights of a layer's expert, and the stored feature at which the expert starts. */
NBF_INLINE const nbf_weights *nbf_expert_of(const nbf_job_layer *layer, int64_t expert,
                                            int64_t *first) {
    const nbf_weights *w = layer->given.experts ? layer->given.experts[expert] : layer->weights;
    *first = w->first + (layer->given.experts ? 0 : expert * layer->n);
    return w;
}

/* About how long a weight takes in a band of `rows` rows, in the runtime's ticks: on Zen 5, one row
 * of int8 takes one. It is read from memory while it is multiplied, and decoding it is a further
 * row.
 */
NBF_INLINE int64_t nbf_weight_time(const nbf_job_layer *layer, int64_t rows) {
    static const int row_time[] = {
        [NBF_PRECISION_F32] = 3, [NBF_PRECISION_INT16] = 2, [NBF_PRECISION_INT8] = 1};
    return nbf_max(nbf_bits(layer->weights->tensor.type),
                   rows * row_time[layer->method.precision]) +
           1;
}

#endif
