/* What the nodes of one session share, and how they speak to the runtime. */
#ifndef NBF_ONNXRUNTIME_SESSION_H
#define NBF_ONNXRUNTIME_SESSION_H

#include <nibfold/nibfold.h>

#include "base/sizes.h"
#include "runtime/pools/census.h"

#include <inttypes.h>
#include <onnxruntime_c_api.h>
#include <pthread.h>

/* The oldest API that lets a provider have kernels. */
enum { NEEDED_API = 24 };

#define ORT_TRY(call) \
    do { \
        OrtStatus *ort_tried = (call); \
        if (ort_tried) return ort_tried; \
    } while (0)

/* Runs may overlap: they change only what is atomic, or under the lock. */
typedef struct session {
    const OrtApi *api;
    const OrtLogger *logger;
    int minor_version; /* of the runtime */
    bool takes_all;    /* nibfold.nodes */
    bool has_precision;
    nbf_precision precision;      /* nibfold.precision, if that is set */
    int64_t fused_accuracy_level; /* of a MatMulNBits that the runtime makes by fusion */
    nbf_census threads;
    pthread_mutex_t lock;
    struct stored *store;
} session;

/* A node, as messages name it. */
typedef struct site {
    session *session;
    const OrtApi *api;
    const char *type;
    char name[128];
} site;

OrtStatus *read_options(session *self, const OrtSessionOptions *options);

/* Releases the status. */
bool is_ok(const OrtApi *api, OrtStatus *status);

OrtStatus *no_memory(const OrtApi *api);
__attribute__((format(printf, 3, 4))) OrtStatus *refuse(const site *at, OrtErrorCode code,
                                                        const char *format, ...);

/* NULL for NBF_OK. */
OrtStatus *status_of(const site *at, nbf_status status, const nbf_error *error);

/* Logs why a node is left to the runtime, and releases the reason. */
void log_left(const session *self, OrtStatus *reason);

#endif
