#include "tests/fuzz/exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    nbf_error error = NBF_INIT(nbf_error);
    nbf_weights *weights = NULL;
    if (nbf_weights_open(data, bytes, &weights, &error) == NBF_OK) exercise_weights(weights);
    nbf_weights_destroy(weights);
    return 0;
}
