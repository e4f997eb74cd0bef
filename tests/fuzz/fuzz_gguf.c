#include "io/containers/gguf.h"
#include "tests/fuzz/exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    if (!nbf_is_gguf(&(nbf_file){.data = data, .bytes = bytes})) return -1;
    exercise_model(data, bytes, NULL, 0);
    return 0;
}
