/* The way from a DequantizeLinear of constants to the second input of a MatMul or a Gemm. */
#ifndef NBF_ONNXRUNTIME_CHAIN_H
#define NBF_ONNXRUNTIME_CHAIN_H

#include "integrations/onnxruntime/node.h"
#include "integrations/onnxruntime/weights.h"

enum { LONGEST_CHAIN = 16 };

/* How the parts make an [N, K] weight. */
typedef struct folding {
    int64_t rank, shape[NBF_MAX_RANK], block[NBF_MAX_RANK];
    bool any_layout; /* even one that the direct kernels would run, slower than the runtime */
    size_t count;
    nbf_shape_op ops[LONGEST_CHAIN + 2];
} folding;

typedef struct chain {
    const OrtNode *nodes[LONGEST_CHAIN]; /* from the product back */
    size_t length;
    size_t rank; /* of what the product is given: a matrix, after any axes of length 1 */
    weight_shape shape;
    bool runtime_folds; /* it is a MatMulNBits but for its layout, and the runtime sees that */
    bool shared;        /* other nodes read its constants too */
    nbf_buffer parts[PARTS];
    folding how;
} chain;

/* False unless every node on the way serves this product alone, and only moves or casts values. */
bool find_chain(const node *product, bool transposed, chain *out);
OrtStatus *pack_chain(const site *at, const chain *self, const nbf_weights **out);

#endif
