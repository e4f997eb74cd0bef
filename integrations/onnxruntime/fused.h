/* A MatMul or a Gemm, fused with the chain that dequantizes its weight. */
#ifndef NBF_ONNXRUNTIME_FUSED_H
#define NBF_ONNXRUNTIME_FUSED_H

#include "integrations/onnxruntime/node.h"

typedef struct fused_product fused_product;

/* Claims the product if it has a chain, and puts it first in `list`. Its weight is packed now,
 * since only that shows whether it folds. Refuses one that is better left. */
OrtStatus *claim_product(const node *product, OrtEpGraphSupportInfo *claims, fused_product **list);

/* What runs the node that the runtime has made of a claim. The list keeps it. */
OrtStatus *compile_product(fused_product *list, const node *fused, OrtNodeComputeInfo **out);
void release_products(fused_product *list);

#endif
