/* Where the runtime's own kernels are as fast as ours, or are not known to be slower. */
#ifndef NBF_ONNXRUNTIME_PACE_H
#define NBF_ONNXRUNTIME_PACE_H

#include "integrations/onnxruntime/weights.h"

/* For a weight that the runtime multiplies in `own` precision without dequantizing all of it.
 * Refuses it if the runtime's product is the one to have. */
OrtStatus *check_product_pace(const site *at, const weight_shape *shape, nbf_precision own);
OrtStatus *check_attention_pace(const site *at);

#endif
