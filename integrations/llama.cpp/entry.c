/* The ways in. ggml may load this library as a back end, or nibfold-llama may have put it in a
 * process that does not look for any, or that has no ggml yet, or never will. */
#include "integrations/llama.cpp/ggml/identify.h"
#include "integrations/llama.cpp/system/system.h"
#include "integrations/llama.cpp/wrap.h"

#include <stdatomic.h>

#define EXPORTED __attribute__((visibility("default")))

typedef enum state { WAITING, TRYING, ON, OFF } state;

static _Atomic(state) progress;

/* A build that links the CPU's back end gives it without waking any GPU's. */
static ggml_backend_dev_t find_cpu(void *library) {
    ggml_backend_reg_t (*cpu_reg)(void) = NULL;
    *(void **)&cpu_reg = find_symbol(library, "ggml_backend_cpu_reg");
    return cpu_reg ? ggml_backend_reg_dev_get(cpu_reg(), 0)
                   : ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

static state try_to_wrap(void *library) {
    if (!find_symbol(library, "ggml_backend_load")) return WAITING;
    const char *missing = find_functions(library);
    if (missing) {
        fprintf(stderr, NAME ": off, since this ggml has no %s\n", missing);
        return OFF;
    }
    ggml_backend_dev_t device = find_cpu(library);
    if (!device) return WAITING;
    const char *unknown = identify(device);
    if (unknown)
        LOG_ERROR("off, since the %s of this ggml (%s) are not laid out in a way that it knows\n",
                  unknown, ggml_version());
    if (unknown || !read_settings()) return OFF;
    library_at(&progress); /* ggml will point into it */
    wrap_cpu(device);
    return ON;
}

static void attach(void *library) {
    state expected = WAITING;
    if (atomic_compare_exchange_strong(&progress, &expected, TRYING))
        progress = try_to_wrap(library);
}

/* For a program that was linked with ggml. */
__attribute__((constructor)) static void attach_at_start(void) { attach(NULL); }

static const char *get_name(ggml_backend_reg_t reg) {
    (void)reg;
    return NAME;
}

static size_t get_device_count(ggml_backend_reg_t reg) {
    (void)reg;
    return 0;
}

EXPORTED ggml_backend_reg_t ggml_backend_init(void);

/* The ggml that calls this may be one whose names are not global, as in Python. */
ggml_backend_reg_t ggml_backend_init(void) {
    static record reg;
    attach(library_at(__builtin_return_address(0)));
    if (progress == WAITING)
        fprintf(stderr, NAME
                ": off, since it needs ggml as shared libraries, with the CPU's loaded first\n");
    if (progress != ON) return NULL;
    memcpy(&reg, &ggml.api, sizeof ggml.api);
    *member_of(&reg, REG_NAME) = AS_ADDRESS(get_name);
    *member_of(&reg, REG_DEVICE_COUNT) = AS_ADDRESS(get_device_count);
    return &reg;
}

#ifdef __linux__
EXPORTED void ggml_time_init(void);

/* For a program that opens llama.cpp or whisper.cpp later. Both call this before they load a model,
 * and a preloaded library gets the call. ggml's own does nothing on Linux, so a failure to find
 * that does no harm. ggml calls it too, under a lock that attaching would wait for. */
void ggml_time_init(void) {
    void *caller = library_at(__builtin_return_address(0));
    void (*own)(void) = NULL;
    *(void **)&own = caller ? find_symbol(caller, "ggml_time_init") : NULL;
    void *base = own ? library_at(AS_ADDRESS(own)) : NULL;
    if (!base || base == library_at(&progress)) return;
    own();
    if (base != caller &&
        (find_symbol(caller, "llama_backend_init") || find_symbol(caller, "whisper_full")))
        attach(caller);
}
#endif
