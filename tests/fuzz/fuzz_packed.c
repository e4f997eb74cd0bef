/* An input is opened as it is, and again with its checksum made right, which no mutation would. */
#include "kernels/weights/header.h"
#include "tests/fuzz/exercise.h"

#include <stdlib.h>

static bool opens(const uint8_t *data, size_t bytes) {
    nbf_error error = NBF_INIT(nbf_error);
    nbf_weights *weights = NULL;
    if (nbf_weights_open(data, bytes, &weights, &error) != NBF_OK) return false;
    exercise_weights(weights);
    nbf_weights_destroy(weights);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    enum { PLANE_COUNT = 20, DIRECTORY = 64, RECORD = 40 };
    if (opens(data, bytes) || bytes < DIRECTORY) return 0;
    const size_t header =
        (size_t)nbf_round_up(DIRECTORY + data[PLANE_COUNT] * RECORD, NBF_ALIGNMENT);
    if (bytes < header) return 0;
    uint8_t *sealed = malloc(bytes);
    if (!sealed) abort();
    nbf_seal_header(memcpy(sealed, data, bytes), header);
    opens(sealed, bytes);
    free(sealed);
    return 0;
}
