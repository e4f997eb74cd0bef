/* From compact tensors to wide ones, which tensor.h defines. */
#ifndef NBF_WIDEN_H
#define NBF_WIDEN_H

#include "layout/tensor.h"

/* The description, with no buffers, of what nbf_tensor_widen makes of `t`. Of the buffers of `t`,
 * which is otherwise checked, only the table is needed. */
nbf_tensor nbf_describe_wide(const nbf_tensor *t);

/* Widens a checked tensor in place; its storage grows. */
nbf_status nbf_widen_checked(nbf_tensor *t, nbf_error *error);

#endif
