/* A planned graph: plan.c makes the steps, and run.c takes them. */
#ifndef NBF_FOLD_EXECUTOR_H
#define NBF_FOLD_EXECUTOR_H

#include <nibfold/executor.h>

#include "fold/graph.h"

/* A matmul or linear node as rows[m, k] times weights, once for each entry of a batch. With a
 * constant on the left, the operands trade places and the result is transposed back. */
typedef struct product {
    const node *rows, *weight, *bias;
    size_t
        first_weights; /* in the executor's list; then one for each entry of the weight's batch */
    nbf_orientation orientation;
    int64_t m, n, k;
    nbf_dims batch;
    bool transpose_rows, transpose_result;
} product;

typedef struct step {
    const node *node;
    product product;
} step;

/* What the executor keeps for each node. */
typedef struct slot {
    float *values;
    size_t weights[2]; /* by orientation, 1 + its first place in the list, or 0 */
    size_t readers;    /* while planning: steps that have yet to read `values` */
} slot;

struct nbf_executor {
    const nbf_graph *graph;
    nbf_matmul_args args; /* the options and the workspace */
    slot *slots;
    size_t output_count;
    nbf_list weights; /* nbf_weights * */
    nbf_list steps;   /* step */
    nbf_list inputs;  /* const node * */
    nbf_list buffers; /* void *, all that it allocated */
    float *turned;    /* transposed rows, then a result that is yet to be transposed */
    const float **operands;
};

NBF_INLINE slot *nbf_slot_of(const nbf_executor *e, const node *n) {
    return &e->slots[nbf_index_of(n->value)];
}

NBF_INLINE size_t nbf_value_bytes(const node *n) {
    return nbf_stream_bytes(NBF_F32, nbf_dims_count(&n->dims));
}

#endif
