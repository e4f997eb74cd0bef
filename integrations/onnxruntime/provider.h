/* The execution provider: it claims nodes, and makes what runs them. */
#ifndef NBF_ONNXRUNTIME_PROVIDER_H
#define NBF_ONNXRUNTIME_PROVIDER_H

#include "integrations/onnxruntime/session.h"

#define PROVIDER "NibfoldExecutionProvider"

/* It makes a provider for each session. */
typedef struct factory {
    OrtEpFactory base;
    const OrtApi *api;
    const OrtEpApi *ep_api;
    int minor_version; /* of the runtime */
    OrtKernelRegistry *kernels;
} factory;

OrtStatus *register_kernels(factory *self);
OrtStatus *create_provider(const factory *maker, const OrtSessionOptions *options,
                           const OrtLogger *logger, OrtEp **out);
void destroy_provider(OrtEp *provider);

#endif
