#include "integrations/llama.cpp/ggml/host.h"

#include "integrations/llama.cpp/system/system.h"

version ggml;

#define AS_POINTER(result, name, parameters) result(*name) parameters; // NOLINT
GGML_FUNCTIONS(AS_POINTER)

#define AS_ROW(result, name, parameters) {#name, (void **)&(name)},
static const struct {
    const char *name;
    void **pointer;
} functions[] = {GGML_FUNCTIONS(AS_ROW)};

#define AS_PLACES(name, owner, field, type, ...) {__VA_ARGS__},
static const uint8_t places[MEMBERS][LAYOUTS] = {GGML_MEMBERS(AS_PLACES)};

const char *find_functions(void *library) {
    for (size_t i = 0; i < NBF_COUNT(functions); i++) {
        *functions[i].pointer = find_symbol(library, functions[i].name);
        if (!*functions[i].pointer) return functions[i].name;
    }
    return NULL;
}

void **member_of(record *r, member m) { return (void **)r + places[m][ggml.layout]; }
