/* A small graph of linear algebra: build, optimize, walk. nibfold.h states the conventions.
 *
 * Every node has one value, of a known rank, that stands for f32 numbers. An op that nibfold does
 * not know goes in as an opaque node, which the passes leave alone. */
#ifndef NIBFOLD_GRAPH_H
#define NIBFOLD_GRAPH_H

#include <nibfold/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nbf_graph nbf_graph;

/* A node of one graph; 0 is none. Passes may change how a value is computed, but it keeps its
 * name, shape and meaning until it is removed as dead. */
typedef uint64_t nbf_value;

/* A length of an input or an opaque node that only a run will tell, such as a batch size. It passes
 * on to the shapes that follow from it, and every check takes it to fit. Such a graph can be
 * optimized, but an executor refuses it. */
#define NBF_UNKNOWN_LENGTH INT64_MIN

NBF_API nbf_status nbf_graph_create(nbf_graph **out, nbf_error *error);
NBF_API void nbf_graph_destroy(nbf_graph *graph); /* NULL is allowed */

/* Each of these checks a node and appends it. `name` is copied; it may be NULL or repeated. */

NBF_API nbf_status nbf_graph_input(nbf_graph *graph, const char *name, int rank,
                                   const int64_t *shape, nbf_value *out, nbf_error *error);

/* Dense or quantized. The tensor's buffers are never written, and must outlive the graph. A weight
 * with several users must be one node, so that passes can see that it is shared. */
NBF_API nbf_status nbf_graph_constant(nbf_graph *graph, const char *name, const nbf_tensor *tensor,
                                      nbf_value *out, nbf_error *error);

/* A quantized tensor whose parameters are computed or compressed themselves. `scale` and `offset`
 * (which may be 0) replace the type and data of its grids, and have one element for each block. */
NBF_API nbf_status nbf_graph_dequantize(nbf_graph *graph, const char *name,
                                        const nbf_tensor *tensor, nbf_value scale, nbf_value offset,
                                        nbf_value *out, nbf_error *error);

NBF_API nbf_status nbf_graph_shape_op(nbf_graph *graph, const char *name, nbf_value x,
                                      const nbf_shape_op *op, nbf_value *out, nbf_error *error);

/* Rounds each value to `type`: f32, f16 or bf16. */
NBF_API nbf_status nbf_graph_cast(nbf_graph *graph, const char *name, nbf_value x, nbf_type type,
                                  nbf_value *out, nbf_error *error);

/* As nbf_slice and nbf_concat, on any values. Blocks matter only to whether they fold. */
NBF_API nbf_status nbf_graph_slice(nbf_graph *graph, const char *name, nbf_value x, int axis,
                                   int64_t first, int64_t count, nbf_value *out, nbf_error *error);
NBF_API nbf_status nbf_graph_concat(nbf_graph *graph, const char *name, const nbf_value *values,
                                    size_t count, int axis, nbf_value *out, nbf_error *error);

/* As NumPy's matmul: leading axes broadcast, and a 1-D operand is a row on the left and a column on
 * the right. A flag first swaps its operand's last two axes, so it needs rank 2 or more. */
NBF_API nbf_status nbf_graph_matmul(nbf_graph *graph, const char *name, nbf_value x, nbf_value y,
                                    bool transpose_x, bool transpose_y, nbf_value *out,
                                    nbf_error *error);

/* x[..., K] * weight[N, K]^T + bias[N]. `bias` may be 0. */
NBF_API nbf_status nbf_graph_linear(nbf_graph *graph, const char *name, nbf_value x,
                                    nbf_value weight, nbf_value bias, nbf_value *out,
                                    nbf_error *error);

/* x + y and x - y, with NumPy's broadcasting. */
NBF_API nbf_status nbf_graph_add(nbf_graph *graph, const char *name, nbf_value x, nbf_value y,
                                 nbf_value *out, nbf_error *error);
NBF_API nbf_status nbf_graph_sub(nbf_graph *graph, const char *name, nbf_value x, nbf_value y,
                                 nbf_value *out, nbf_error *error);

typedef nbf_status nbf_opaque_fn(void *user, const float *const *operands, float *result);

/* Any other op. Give one with several results a node for itself and one, taking that node, for each
 * result. Mark one with side effects as an output, or it is removed when unused. */
typedef struct nbf_opaque {
    size_t size;
    const char *label; /* such as "softmax"; copied */
    const nbf_value *operands;
    size_t operand_count;
    int rank;
    int64_t shape[NBF_MAX_RANK];
    void *user;         /* yours, to find the op again */
    nbf_opaque_fn *run; /* only an executor needs it */
} nbf_opaque;

NBF_API nbf_status nbf_graph_opaque(nbf_graph *graph, const char *name, const nbf_opaque *op,
                                    nbf_value *out, nbf_error *error);

/* Appends a value to the graph's outputs. */
NBF_API nbf_status nbf_graph_output(nbf_graph *graph, nbf_value value, nbf_error *error);

/* The default pipeline is NBF_PASS_MERGE_DUPLICATES, then the first six in order. */
typedef enum nbf_pass {
    NBF_PASS_FOLD_DENSE = 1, /* shape ops, slices and concats into dense constants */
    /* The same into quantized constants that nothing else uses, or that only slices share. */
    NBF_PASS_FOLD_QUANTIZED = 2,
    /* Transposes into a matmul's flags. Run before the folds, it leaves weights mirrored. */
    NBF_PASS_TRANSPOSE_FLAG = 3,
    NBF_PASS_MATMUL_BIAS = 4, /* matmul, then add or sub, into linear */
    NBF_PASS_LINEAR_BIAS = 5, /* linear, then add or sub, into linear */
    NBF_PASS_DEAD_CODE = 6,   /* removes what no output needs, but never an input */
    /* Identical shape ops and casts of a quantized constant into one, which can then fold. */
    NBF_PASS_MERGE_DUPLICATES = 7,
    /* A matmul's flag back into its quantized constant, if all the users of that agree. A weight on
     * the right ends as [N, K] with transpose_y, or as [K, N] without. One on the left ends without
     * transpose_x, in both. */
    NBF_PASS_ORIENT_NK = 8,
    NBF_PASS_ORIENT_KN = 9
} nbf_pass;

/* NULL if `pass` is not a pass. */
NBF_API const char *nbf_pass_name(nbf_pass pass);

/* Runs `count` passes in order. If `passes` is NULL, runs the default pipeline until nothing
 * changes. If memory runs out, the graph is partly optimized and still means the same. */
NBF_API nbf_status nbf_graph_optimize(nbf_graph *graph, const nbf_pass *passes, size_t count,
                                      nbf_error *error);

/* One thing that the last nbf_graph_optimize did or declined to do. */
typedef struct nbf_finding {
    size_t size;
    nbf_pass pass;
    bool rewrote;
    nbf_value value;
    const char *text; /* names the node, and says what or why not; lives until the next optimize */
} nbf_finding;

NBF_API size_t nbf_graph_finding_count(const nbf_graph *graph);
NBF_API nbf_status nbf_graph_finding(const nbf_graph *graph, size_t index, nbf_finding *finding,
                                     nbf_error *error);

typedef enum nbf_node_kind {
    NBF_NODE_INPUT = 1,
    NBF_NODE_CONSTANT = 2,
    NBF_NODE_DEQUANTIZE = 3, /* operands: scale, and offset if it is computed */
    NBF_NODE_SHAPE_OP = 4,
    NBF_NODE_MATMUL = 5,
    NBF_NODE_LINEAR = 6, /* operands: x, weight, and bias if there is one */
    NBF_NODE_ADD = 7,
    NBF_NODE_SUB = 8,
    NBF_NODE_OPAQUE = 9,
    NBF_NODE_SLICE = 10,
    NBF_NODE_CONCAT = 11,
    NBF_NODE_CAST = 12
} nbf_node_kind;

/* The pointers live until the graph is optimized or destroyed. */
typedef struct nbf_node {
    size_t size;
    nbf_node_kind kind;
    const char *name;
    const char *label; /* "matmul", "transpose" and so on, or an opaque node's own */
    const nbf_value *operands;
    size_t operand_count;
    int rank;
    int64_t shape[NBF_MAX_RANK];
    bool is_output;
    bool transpose_x, transpose_y;
    /* These three are in NumPy's dialect, with nothing negative but a reshape's unknown lengths. */
    nbf_shape_op_kind op_kind;
    size_t op_count;
    int64_t op_args[NBF_MAX_RANK];
    void *user;
    int axis;      /* of a slice or a concat; not negative */
    int64_t first; /* of a slice, whose count is shape[axis] */
    nbf_type type; /* of a cast */
} nbf_node;

/* The node after `value`, or the first if that is 0; 0 at the end. Operands come before users. */
NBF_API nbf_value nbf_graph_next(const nbf_graph *graph, nbf_value value);

NBF_API nbf_status nbf_graph_describe(const nbf_graph *graph, nbf_value value, nbf_node *node,
                                      nbf_error *error);

/* The tensor of a constant or dequantize node; computed grids have no data. It borrows from the
 * graph, as above: use nbf_tensor_copy to keep it. */
NBF_API nbf_status nbf_graph_tensor(const nbf_graph *graph, nbf_value value, nbf_tensor *out,
                                    nbf_error *error);

typedef enum nbf_graph_format { NBF_GRAPH_TEXT = 0, NBF_GRAPH_DOT = 1 } nbf_graph_format;

/* Sets `*needed` to the size of the text with its final zero, and writes the text unless `out` is
 * NULL. `needed` may be NULL. */
NBF_API nbf_status nbf_graph_print(const nbf_graph *graph, nbf_graph_format format, char *out,
                                   size_t bytes, size_t *needed, nbf_error *error);

#ifdef __cplusplus
}
#endif
#endif
