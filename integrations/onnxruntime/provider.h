/* The way in through an execution provider. */
#ifndef NBF_ONNXRUNTIME_PROVIDER_H
#define NBF_ONNXRUNTIME_PROVIDER_H

#include "integrations/onnxruntime/plugin.h"

#define PROVIDER "NibfoldExecutionProvider"

/* It makes a provider for each session. */
typedef struct factory {
    OrtEpFactory base;
    const OrtApi *api;
    const OrtEpApi *ep_api;
    OrtKernelRegistry *kernels;
} factory;

OrtStatus *register_kernel(factory *self);

/* Release it with free. */
OrtStatus *create_provider(const factory *maker, OrtEp **out);

#endif
