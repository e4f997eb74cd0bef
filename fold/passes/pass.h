/* The passes, and the rewrites that they share. A pass starts with use counts that are right, skips
 * dead nodes, and visits each node a bounded number of times. */
#ifndef NBF_FOLD_PASS_H
#define NBF_FOLD_PASS_H

#include "fold/graph.h"

typedef struct pass {
    nbf_graph *graph;
    nbf_pass id;
    size_t rewrites;
    nbf_error *error;
} pass;

typedef nbf_status pass_fn(pass *p);
pass_fn nbf_fold_dense, nbf_fold_quantized, nbf_transpose_flag, nbf_matmul_bias, nbf_linear_bias,
    nbf_dead_code;

/* Record a finding about a node. */
NBF_PRINTF(3, 4) nbf_status nbf_rewrote(pass *p, const node *n, const char *format, ...);
NBF_PRINTF(3, 4) nbf_status nbf_declined(pass *p, const node *n, const char *format, ...);

/* Whether a value has one use and is no output, so that its user may absorb it. */
NBF_INLINE bool nbf_is_private(const node *n) { return n->uses == 1 && !n->is_output; }

/* Why it is not, as in "it is shared". */
NBF_INLINE const char *nbf_exposure(const node *n) {
    return n->is_output ? "a graph output" : "shared";
}

/* Folds into their constant the shape ops that follow one another from `first` on, for as long as
 * each is private and they fit. The last one that does becomes the new constant. */
nbf_status nbf_fold_chain(pass *p, node *first);

/* Appends such a chain to a list of nbf_shape_op, whether or not it fits. */
nbf_status nbf_gather_chain(const nbf_graph *g, const node *first, nbf_list *ops, nbf_error *error);

/* A branch of a constant is a user, `first`, that is a shape op or a slice. This gives the slice
 * that it is or that its private shape ops lead to, or NULL. The next two need there to be one. */
node *nbf_slice_after(const nbf_graph *g, node *first);

/* NBF_DECLINED if the branch does not fit its constant. */
nbf_status nbf_check_branch(const nbf_graph *g, node *first, nbf_error *why);

/* Makes the slice of a branch that fits into a constant. */
nbf_status nbf_fold_branch(pass *p, node *first);

/* Makes a concat of constants into one, or says why not. */
nbf_status nbf_fold_concat(pass *p, node *n);

/* Ends a fold of `what` into `source`: on success `n` becomes the constant `made`, and otherwise
 * `made` is released. */
nbf_status nbf_finish_fold(pass *p, nbf_status status, node *n, nbf_tensor *made,
                           const node *source, const char *what);

/* Ends a fold that was only tried: a decline becomes a finding, and any other status the pass's. */
nbf_status nbf_not_folded(pass *p, const node *n, nbf_status status, const nbf_error *why);

/* An add or sub of a product and a constant. */
typedef struct bias_use {
    node *sum, *product, *constant;
    bool negate_product, negate_constant;
} bias_use;

/* Finds the next live add or sub from `use->sum` on (or the first, if that is NULL) with an operand
 * of `kind` and a constant. False at the end. */
bool nbf_next_bias_use(const nbf_graph *g, nbf_node_kind kind, bias_use *use);

/* Sets `*fits`, and says why not, for what both bias passes need. */
nbf_status nbf_check_bias_use(pass *p, const bias_use *use, bool *fits);

/* The parts of the linear node that a bias use will become. */
typedef struct linear_parts {
    node *x, *weight, *bias; /* the bias may be NULL */
    bool transpose_x, transpose_weight;
} linear_parts;

nbf_status nbf_make_linear(pass *p, const bias_use *use, linear_parts parts);

/* Folds into a node's tensor. The result shares the buffers that it needs, since the node may die
 * before it does. */
nbf_status nbf_fold_constant(const node *n, const nbf_shape_op *ops, size_t count, bool negate,
                             nbf_tensor *out, nbf_error *error);

#endif
