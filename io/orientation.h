/* Which way a layer lies. Checkpoints do not record it, and a square layer hides a wrong guess. */
#ifndef NBF_IO_ORIENTATION_H
#define NBF_IO_ORIENTATION_H

#include "io/model.h"

/* Whether the model holds the layers that have GPT-2's names as Conv1D, which is [K, N]. Their
 * shapes do not tell once they are quantized, so this fails if nothing else does. */
nbf_status nbf_holds_conv1d(const nbf_model *model, const nbf_model_options *options,
                            bool *mirrored, nbf_error *error);

/* For entries that have their roles. Layers that could lie either way are marked to keep. */
void nbf_assign_orientations(nbf_model *model, const nbf_model_options *options);

#endif
