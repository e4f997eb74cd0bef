/* Which way a layer lies. Checkpoints do not record it, and a square layer hides a wrong guess. */
#ifndef NBF_IO_ORIENTATION_H
#define NBF_IO_ORIENTATION_H

#include "io/model.h"

/* Whether the configuration names a family that holds this layer as a Conv1D, which is [K, N]. */
bool nbf_is_held_as_conv1d(const nbf_model *model, const nbf_model_entry *about);

/* For entries that have their roles. Dense experts that could lie either way are marked to keep. */
void nbf_assign_orientations(nbf_model *model, const nbf_model_options *options);

#endif
