/* Running matmuls on every set of kernels, and judging the results. */
#ifndef NBF_TESTS_PRODUCTS_H
#define NBF_TESTS_PRODUCTS_H

#include "kernels/matmul/job.h"
#include "tests/support/tensors.h"

extern const nbf_precision precisions[3];

/* The kernels that this CPU runs, with the scalar definition first, and then NULL. An emulated CPU,
 * for which NIBFOLD_EXPECT_ISA is set, adds only its best: lesser CPUs run the others. */
const nbf_kernels *const *runnable_kernels(void);

/* Packed into scratch memory, which ends at a guard page. Pass it to nbf_weights_destroy. */
nbf_weights *pack(const nbf_tensor *t, nbf_orientation orientation);
nbf_weights *borrow(const nbf_tensor *t, nbf_orientation orientation);

nbf_weights_info info_of(const nbf_weights *w);

/* Reads rows and unpacks, wide and compact, and compares the values with the [N, K] tensor `t`. */
void assert_reads_back(const nbf_weights *w, const nbf_tensor *t);

/* Arguments for f32 `x` on one thread. */
nbf_matmul_args args_for(const float *x, int64_t m, nbf_precision precision);

/* Memory that is full of NaNs and ends at a guard page. */
void *guarded_nans(size_t bytes);

/* Gives `args` such a workspace. */
nbf_matmul_plan add_workspace(const nbf_weights *w, nbf_matmul_args *args);

bool in_super_blocks(const nbf_matmul_plan *plan);

/* Returns y, in scratch memory. `kernels` may be NULL. */
float *multiply(const nbf_kernels *kernels, const nbf_weights *w, nbf_matmul_args args);

/* Compares y with sums in double over the [N, K] tensor `t` and over activations rounded as the
 * plan says. The error is bounded by the sum of the products' magnitudes. */
void assert_product(const float *y, const nbf_tensor *t, const nbf_weights *w,
                    nbf_matmul_args args);

/* Multiplies by `w`, which holds `t`, on all kernels. Checks each result, and in the integer
 * precisions that all have the definition's bits. Returns the definition's result. */
float *check_all_kernels(const nbf_tensor *t, const nbf_weights *w, nbf_matmul_args args);

#endif
