/* Runs a graph, optimized or not, on the kernels. nibfold.h states the conventions. */
#ifndef NIBFOLD_EXECUTOR_H
#define NIBFOLD_EXECUTOR_H

#include <nibfold/graph.h>
#include <nibfold/matmul.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Holds the buffers of one run, so it serves one thread at a time. */
typedef struct nbf_executor nbf_executor;

typedef struct nbf_executor_options {
    size_t size;
    bool direct;             /* use constant weights as they lie, in f32, and do not pack them */
    nbf_precision precision; /* this and the rest: as in nbf_matmul_args */
    int activation_block;
    nbf_isa isa;
    int threads;
    nbf_parallel_for_fn *parallel_for;
    void *pool;
} nbf_executor_options;

/* Prepares the weights and plans every buffer. The graph must outlive the executor, and may not be
 * optimized meanwhile. `options` may be NULL. */
NBF_API nbf_status nbf_executor_create(const nbf_graph *graph, const nbf_executor_options *options,
                                       nbf_executor **out, nbf_error *error);

/* Allocates nothing. Inputs and outputs are f32, in the order in which the graph got them. */
NBF_API nbf_status nbf_executor_run(nbf_executor *executor, const void *const *inputs,
                                    size_t input_count, void *const *outputs, size_t output_count,
                                    nbf_error *error);

NBF_API void nbf_executor_destroy(nbf_executor *executor); /* NULL is allowed */

#ifdef __cplusplus
}
#endif
#endif
