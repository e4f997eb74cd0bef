/* Where the runtime's own kernels are as fast as ours, or are not known to be slower. */
#ifndef NBF_ONNXRUNTIME_PACE_H
#define NBF_ONNXRUNTIME_PACE_H

#include "integrations/onnxruntime/weights.h"

/* Chooses our precision for a weight that the runtime multiplies in `own`, or refuses the node.
 * Unless it is `plain`, the runtime dequantizes all of it in every run. */
OrtStatus *pace_product(const site *at, const weight_shape *shape, nbf_precision own, bool plain,
                        nbf_precision *ours);
OrtStatus *pace_attention(const site *at);

#endif
