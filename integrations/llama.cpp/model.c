#include "integrations/llama.cpp/model.h"

#include "integrations/llama.cpp/search.h"
#include "integrations/llama.cpp/system/system.h"

#include <stdatomic.h>

static atomic_bool known, has_own_output;
static _Atomic(uint64_t) bytes, available;

/* A tensor's name follows its length, in the header. To miss it costs only memory. */
static void look_at(const char *start, size_t length, uint64_t file_bytes) {
    static const char name[] = "\15\0\0\0\0\0\0\0output.weight";
    bytes += file_bytes;
    has_own_output = has_own_output || has_bytes(start, length, name, sizeof name - 1);
}

model_facts loading_model(void) {
    if (!atomic_exchange(&known, true)) {
        bytes = 0;
        has_own_output = false;
        visit_open_models(look_at);
        available = available_memory();
    }
    return (model_facts){(double)bytes / ((double)available + 1), has_own_output};
}

void forget_model(void) { known = false; }
