/* Whether tensors fit Core ML's ops. */
#ifndef NBF_FORMATS_COREML_H
#define NBF_FORMATS_COREML_H

#include "layout/tensor.h"

/* nbf_coreml_check on a checked tensor, whose buffers are not read. */
nbf_status nbf_coreml_fits(const nbf_tensor *t, nbf_coreml_op op, nbf_error *error);

#endif
