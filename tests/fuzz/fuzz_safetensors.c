/* The input is a configuration, a line feed, and a safetensors file. */
#include "tests/fuzz/exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const uint8_t *end = memchr(data, '\n', bytes);
    if (!end) return -1;
    exercise_model(end + 1, bytes - (size_t)(end + 1 - data), data, (size_t)(end - data));
    return 0;
}
