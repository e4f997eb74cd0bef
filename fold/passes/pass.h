/* The passes, and the rewrites that they share. A pass starts with use counts that are right, skips
 * dead nodes, and visits each node a bounded number of times. */
#ifndef NBF_FOLD_PASS_H
#define NBF_FOLD_PASS_H

#include "fold/graph.h"

typedef struct pass {
    nbf_graph *graph;
    nbf_pass id;
    size_t rewrites;
    bool fuses_biases; /* matmul-bias is among the passes that run */
    nbf_error *error;
} pass;

typedef nbf_status pass_fn(pass *p);
pass_fn nbf_fold_dense, nbf_fold_quantized, nbf_transpose_flag, nbf_matmul_bias, nbf_linear_bias,
    nbf_dead_code, nbf_merge_duplicates, nbf_orient;

NBF_PRINTF(4, 5)
nbf_status nbf_record_finding(pass *p, const node *n, bool rewrote, const char *format, ...);
#define NBF_REWROTE(p, n, ...) nbf_record_finding(p, n, true, __VA_ARGS__)
#define NBF_DECLINE(p, n, ...) nbf_record_finding(p, n, false, __VA_ARGS__)

/* Whether a value has one use and is no output, so that its user may absorb it. */
NBF_INLINE bool nbf_is_private(const node *n) { return n->uses == 1 && !n->is_output; }

/* Why it is not, as in "it is shared". */
NBF_INLINE const char *nbf_exposure(const node *n) {
    return n->is_output ? "a graph output" : "shared";
}

NBF_INLINE bool nbf_is_quantized_weight(const node *n) {
    return n->tensor && nbf_is_quantized(n->tensor);
}

/* What a chain from a constant is made of. */
NBF_INLINE bool nbf_is_link(const node *n) {
    return n->kind == NBF_NODE_SHAPE_OP || n->kind == NBF_NODE_CAST;
}

/* Checks what any fold needs of its source. A shared one passes if it `may_be_shared`. */
nbf_status nbf_check_source(const nbf_graph *g, const node *source, bool may_be_shared,
                            nbf_error *why);

/* Inserts a constant before `place`. It takes over `t`, even on failure. */
nbf_status nbf_insert_constant(pass *p, const char *name, nbf_tensor *t, node *place, node **out);

/* Inserts before `place` a cast like `model`, but of `*x`, and leaves it in `*x`. */
nbf_status nbf_insert_cast(pass *p, const node *model, node *place, node **x);

/* Folds into their constant the shape ops that follow one another from `first` on, for as long as
 * each is private and they fit. The last one that does becomes the new constant. Casts may be among
 * them; then it becomes the last of those, which now follow the new constant. */
nbf_status nbf_fold_chain(pass *p, node *first);

/* Appends the shape ops of such a chain to a list of nbf_shape_op, whether or not they fit. */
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

/* Records such a fold, before `source` dies of it. */
nbf_status nbf_report_fold(pass *p, const node *n, const nbf_tensor *made, const node *source,
                           const char *what);

/* Ends a fold that was only tried: a decline becomes a finding, and any other status the pass's. */
nbf_status nbf_not_folded(pass *p, const node *n, nbf_status status, const nbf_error *why);

/* An add or sub of a product and a constant. */
typedef struct bias_use {
    node *sum, *product, *constant;
    bool negate_product, negate_constant;
} bias_use;

/* Finds the next live add or sub after `use->sum` (or the first, if that is NULL) with an operand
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
