#include "integrations/llama.cpp/model.h"

#include "integrations/llama.cpp/search.h"
#include "integrations/llama.cpp/system/system.h"

#include <stdatomic.h>

static atomic_bool known, fits, has_own_output;
static _Atomic(uint64_t) bytes;

/* A tensor's name follows its length, in the header. To miss it costs only memory. */
static void look_at(const char *start, size_t length, uint64_t file_bytes) {
    static const char name[] = "\15\0\0\0\0\0\0\0output.weight";
    bytes += file_bytes;
    has_own_output = has_own_output || has_bytes(start, length, name, sizeof name - 1);
}

/* A quarter of the memory is left for the context. */
model_facts loading_model(void) {
    if (!atomic_exchange(&known, true)) {
        bytes = 0;
        has_own_output = false;
        visit_open_models(look_at);
        fits = bytes <= available_memory() / 4 * 3;
    }
    return (model_facts){fits, has_own_output};
}

void forget_model(void) { known = false; }
