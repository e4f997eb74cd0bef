#include "integrations/onnxruntime/pace.h"

OrtStatus *check_product_pace(const site *at, const weight_shape *shape, nbf_precision own) {
    (void)at, (void)shape, (void)own;
    return NULL;
}
OrtStatus *check_attention_pace(const site *at) {
    (void)at;
    return NULL;
}
