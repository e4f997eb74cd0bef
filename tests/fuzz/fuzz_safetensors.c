/* The input is a configuration, a line feed, and a safetensors file. */
#include "tests/fuzz/exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const uint8_t *end = memchr(data, '\n', bytes);
    if (!end || end == data) return -1;
    json_t *config = NULL;
    nbf_json_parse_edited(&(nbf_file){.data = data, .bytes = (size_t)(end - data)}, &config, NULL);
    exercise_model(end + 1, bytes - (size_t)(end + 1 - data), config);
    return 0;
}
