/* Calls of several layers, and the ways to run them. */
#ifndef NBF_TESTS_CALLS_H
#define NBF_TESTS_CALLS_H

#include "tests/support/products.h"

typedef struct call {
    nbf_layer layers[NBF_MAX_LAYERS];
    size_t count;
    nbf_routing routing; /* it is left out if its size is 0 */
    nbf_matmul_args args;
} call;

#define ARGUMENTS_OF(c) \
    (c)->layers, (c)->count, (c)->routing.size ? &(c)->routing : NULL, &(c)->args

/* Runs its tasks on the calling thread in a random order, and adds their number to a size_t. */
nbf_parallel_for_fn shuffled_pool;

/* Gives the call a workspace from guarded_nans. */
nbf_matmul_plan plan_call(call *c);

/* Each stage's tasks in a random order. */
void run_as_tasks(const call *c);

/* Random choices, which favour some experts and leave others out. */
nbf_routing random_routing(int64_t m, int64_t experts, int64_t choices);

#endif
