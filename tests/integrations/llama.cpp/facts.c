/* Prints what the back end takes for granted about ggml: from its own description, or with REAL
 * from a ggml's headers. The first line is the same for all layouts, and each of the rest is a
 * layout. With REAL, it compiles only if the functions and members have the types that are
 * described. */
#include "integrations/llama.cpp/ggml/interface.h"

#include <stdio.h>

#ifdef REAL
#include <ggml-backend-impl.h>
#include <ggml-impl.h>

typedef struct ggml_tensor ggml_tensor;
typedef struct ggml_cgraph ggml_cgraph;

#define DECLARE(result, name, parameters) result name parameters; // NOLINT
GGML_FUNCTIONS(DECLARE)

#define CHECK(name, owner, field, type, ...) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(((struct owner *)0)->field), type), \
                   #name);
GGML_MEMBERS(CHECK)

#define PLACES(name, owner, field, ...) {offsetof(struct owner, field) / sizeof(void *)},
static const int api_versions[] = {GGML_BACKEND_API_VERSION};

_Static_assert(offsetof(struct ggml_backend_reg, api_version) == 0 &&
                   sizeof(struct ggml_backend) ==
                       offsetof(struct ggml_backend, context) + sizeof(void *),
               "a reg starts with its version, and a back end ends with its context");
#else
#include "integrations/llama.cpp/ggml/types.h"

#define PLACES(name, owner, field, type, ...) {__VA_ARGS__},
static const int api_versions[] = API_VERSIONS;
#endif

static const size_t places[][LAYOUTS] = {GGML_MEMBERS(PLACES)};

#define NUMBER(value) printf(#value "=%d ", (int)(value))
#define FIELD(owner, field) \
    printf(#field "=%zu+%zu ", offsetof(struct owner, field), \
           sizeof(__typeof__(((struct owner *)0)->field)))

static void print_numbers(void) {
    NUMBER(GGML_MAX_SRC);
    NUMBER(GGML_N_TASKS_MAX);
    NUMBER(GGML_TENSOR_FLAG_INPUT);
    NUMBER(GGML_TENSOR_FLAG_OUTPUT);
    NUMBER(GGML_OP_NONE);
    NUMBER(GGML_TYPE_F32);
    NUMBER(GGML_TYPE_F16);
    NUMBER(GGML_TYPE_I8);
    NUMBER(GGML_TYPE_I32);
    NUMBER(GGML_STATUS_ALLOC_FAILED);
    NUMBER(GGML_STATUS_FAILED);
    NUMBER(GGML_STATUS_SUCCESS);
    NUMBER(GGML_LOG_LEVEL_WARN);
    NUMBER(GGML_LOG_LEVEL_ERROR);
    NUMBER(GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    NUMBER(GGML_BACKEND_DEVICE_TYPE_CPU);
    NUMBER(GGML_BACKEND_DEVICE_TYPE_GPU);
    NUMBER(GGML_BACKEND_DEVICE_TYPE_IGPU);
    NUMBER(sizeof(ggml_tensor));
}

static void print_fields(void) {
    FIELD(ggml_tensor, type);
    FIELD(ggml_tensor, buffer);
    FIELD(ggml_tensor, ne);
    FIELD(ggml_tensor, nb);
    FIELD(ggml_tensor, op);
    FIELD(ggml_tensor, op_params);
    FIELD(ggml_tensor, flags);
    FIELD(ggml_tensor, src);
    FIELD(ggml_tensor, view_src);
    FIELD(ggml_tensor, view_offs);
    FIELD(ggml_tensor, data);
    FIELD(ggml_tensor, name);
    FIELD(ggml_tensor, extra);
    FIELD(ggml_cgraph, n_nodes);
    FIELD(ggml_cgraph, nodes);
    FIELD(ggml_custom_op_params, fun);
    FIELD(ggml_custom_op_params, n_tasks);
    FIELD(ggml_custom_op_params, userdata);
    FIELD(ggml_init_params, mem_size);
    FIELD(ggml_init_params, mem_buffer);
    FIELD(ggml_init_params, no_alloc);
}

int main(void) {
    print_numbers();
    print_fields();
    for (size_t layout = 0; layout < sizeof api_versions / sizeof *api_versions; layout++) {
        printf("\n%d:", api_versions[layout]);
        for (size_t i = 0; i < sizeof places / sizeof *places; i++)
            printf(" %zu", places[i][layout]);
    }
    return puts("") < 0;
}
