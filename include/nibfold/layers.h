/* Several layers on one x, and mixtures of experts, as one list of tasks. nibfold.h states the
 * conventions, and matmul.h what holds for every product. */
#ifndef NIBFOLD_LAYERS_H
#define NIBFOLD_LAYERS_H

#include <nibfold/matmul.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most layers in one call. */
#define NBF_MAX_LAYERS 16

/* One product. The layers of a call have the same K, and may differ in all else. */
typedef struct nbf_layer {
    size_t size;
    /* With a routing, a stack: the N rows of each expert, one expert after another. */
    const nbf_weights *weights;
    /* With a routing, instead of `weights`: each expert's own. They have one shape and take the
     * same kind of activations, but their types may differ. */
    const nbf_weights *const *experts;
    void *y;          /* it may overlap x, but nothing else */
    int64_t y_stride; /* from row to row; default N */
    const void *bias; /* N values, or with a routing N for each expert; or NULL */
} nbf_layer;

/* Each of the m tokens makes `choices` choices among the experts, and may repeat one. */
typedef struct nbf_routing {
    size_t size;
    int64_t experts, choices;
    const void *ids; /* int32, [m, choices] */
    /* f32, [m, choices]. With these, y is [m, N]: the sum of weight * (product + bias) over a
     * token's choices, in their order, in f32. Without, y is [m * choices, N]. */
    const void *weights;
    int64_t ids_stride, weights_stride; /* from token to token; default `choices` */
    bool x_per_choice; /* x is [m * choices, K], as after a first layer, and not [m, K] */
    /* An id of -1 chooses nothing, as for an expert that another process holds: its row is zeros,
     * and its weight is not read. */
    bool skips;
} nbf_routing;

/* nbf_matmul for `count` layers. x is prepared once for all the layers that take it
 * alike, and a token once for all its experts. A row has the bits that nbf_matmul gives it, unless
 * other rows can change those.
 *
 * `routing` may be NULL. `args` must leave y, y_stride and bias to the layers, and with a routing
 * cannot reuse activations. An id out of range is refused, and no y is written. */
NBF_API nbf_status nbf_matmul_layers(const nbf_layer *layers, size_t count,
                                     const nbf_routing *routing, const nbf_matmul_args *args,
                                     nbf_error *error);

/* The plan holds for any ids. Its kernel, and the next three fields, are the first layer's. */
NBF_API nbf_status nbf_matmul_layers_query(const nbf_layer *layers, size_t count,
                                           const nbf_routing *routing, const nbf_matmul_args *args,
                                           nbf_matmul_plan *plan, nbf_error *error);

/* As nbf_matmul_task, with up to four stages: prepare, group, multiply and sum, in that order.
 * Prepare task 0 checks the ids. If it fails, so does every task of the later stages. */
NBF_API nbf_status nbf_matmul_layers_task(const nbf_layer *layers, size_t count,
                                          const nbf_routing *routing, const nbf_matmul_args *args,
                                          nbf_stage stage, size_t index, nbf_error *error);

#ifdef __cplusplus
}
#endif
#endif
