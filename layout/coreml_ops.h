/* Whether tensors fit Core ML's ops. */
#ifndef NBF_COREML_OPS_H
#define NBF_COREML_OPS_H

#include "layout/tensor.h"

/* nbf_coreml_check on a checked tensor, whose buffers are not read. */
nbf_status nbf_coreml_fits(const nbf_tensor *t, nbf_coreml_op op, nbf_error *error);

/* Resets `coreml_op` if the tensor no longer fits that op. */
NBF_INLINE void nbf_coreml_recheck(nbf_tensor *t) {
    if (t->coreml_op && nbf_coreml_fits(t, t->coreml_op, NULL) != NBF_OK)
        t->coreml_op = NBF_COREML_NONE;
}

#endif
