/* A kernel that takes the place of ONNX Runtime's com.microsoft MatMulNBits. It reaches a session
 * as a custom op or through an execution provider. */
#ifndef NBF_ONNXRUNTIME_PLUGIN_H
#define NBF_ONNXRUNTIME_PLUGIN_H

#include <nibfold/nibfold.h>

#include "runtime/pools/census.h"

#include <onnxruntime_c_api.h>

#define ENTRY_POINT __attribute__((visibility("default")))
#define OP_DOMAIN "com.microsoft"
#define OP_TYPE "MatMulNBits"

/* The oldest API that lets a kernel read the session's settings, and a provider have kernels. */
enum { NEEDED_API = 24 };

/* The inputs from B up to the bias are the parts of the weight. */
enum { INPUT_A, INPUT_B, INPUT_SCALES, INPUT_ZERO_POINTS, INPUT_G_IDX, INPUT_BIAS, INPUT_COUNT };

enum { MOST_AXES = 64 };

typedef enum route { AS_CUSTOM_OP, AS_PROVIDER } route;

#define ORT_TRY(call) \
    do { \
        OrtStatus *ort_tried = (call); \
        if (ort_tried) return ort_tried; \
    } while (0)

/* A tensor of the runtime's. `element` is 0 if the input is absent. */
typedef struct operand {
    nbf_buffer buffer;
    ONNXTensorElementDataType element;
    size_t rank;
    int64_t shape[MOST_AXES];
} operand;

/* Weights that a run packed, and the hash of the parts that it packed them from. */
typedef struct first_seen {
    nbf_weights *weights;
    uint64_t hash;
} first_seen;

/* One node. Runs may overlap: they change only what is atomic. */
typedef struct kernel {
    const OrtApi *api;
    char name[128];
    int64_t n, k, bits, block;
    nbf_precision precision;
    bool has_input[INPUT_COUNT];
    nbf_weights *weights;        /* if all its parts were constants at load */
    nbf_buffer held[INPUT_BIAS]; /* copies of those that came early */
    _Atomic(first_seen *) first; /* otherwise */
    nbf_census threads;
} kernel;

/* The session's threads, during one run of a node. */
typedef struct pool {
    kernel *node;
    const OrtKernelContext *context;
    OrtStatus *status;
} pool;

/* values.c */
OrtStatus *get_api(const OrtApiBase *base, const OrtApi **out);
OrtStatus *read_operand(const kernel *self, const OrtValue *value, operand *out);

/* Only the type and the shape, as far as the graph states them. */
OrtStatus *read_type(const kernel *self, const OrtTypeInfo *type, operand *out);

__attribute__((format(printf, 3, 4))) OrtStatus *refuse(const kernel *self, OrtErrorCode code,
                                                        const char *format, ...);
OrtStatus *no_memory(const OrtApi *api);

/* NULL for NBF_OK. */
OrtStatus *status_of(const kernel *self, nbf_status status, const nbf_error *error);

/* rules.c. Both go by `has_input`. A node that fails with this code is not left to the runtime,
 * which might run it, wrongly. */
#define NOT_FOR_THE_RUNTIME ORT_INVALID_GRAPH
typedef int64_t attribute_fn(const OrtApi *api, const void *node, const char *name,
                             int64_t otherwise);
OrtStatus *read_attributes(kernel *self, attribute_fn *attribute, const void *node);
OrtStatus *check_input(const kernel *self, size_t index, const operand *input);

/* Reads and checks one of a run's inputs. */
OrtStatus *read_input(const kernel *self, const OrtKernelContext *context, size_t index,
                      operand *out);

/* weights.c */
OrtStatus *pack(const kernel *self, const nbf_buffer parts[INPUT_BIAS], nbf_weights **out);

/* Copies a constant that the runtime offers, and packs once it has them all. */
OrtStatus *hold_part(kernel *self, size_t index, const OrtValue *value);

/* Sets `*own` too if they serve this run alone, and the caller must destroy them. */
OrtStatus *weights_for_run(pool *threads, const nbf_weights **weights, nbf_weights **own);
void release_weights(kernel *self);

/* load.c and run.c */
OrtStatus *create_kernel(const OrtApi *api, const OrtKernelInfo *info, route way, kernel **out);
OrtStatus *ORT_API_CALL run_kernel(void *opaque, OrtKernelContext *context);
void ORT_API_CALL destroy_kernel(void *opaque);

#endif
