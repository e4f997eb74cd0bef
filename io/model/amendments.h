/* What a file says about a weight outside the weight's own format: a factor, or its true shape. A
 * packed entry is amended too, if it was written without. */
#ifndef NBF_IO_AMENDMENTS_H
#define NBF_IO_AMENDMENTS_H

#include "io/model/model.h"

/* For a readable entry: takes in the tensor beside it that multiplies it, if there is one. A
 * failure is a problem of that entry alone. */
nbf_status nbf_find_factor(const nbf_model *model, nbf_entry *e, nbf_error *error);

/* Gives entries the shapes that GGUF's keys record. */
nbf_status nbf_find_true_shapes(nbf_model *model, nbf_error *error);

NBF_INLINE bool nbf_is_amended(const nbf_entry *e) { return e->factor || e->reshaped; }

/* Makes a tensor, as it is stored, one of the entry's types, whose blocks fit the true shape. */
nbf_status nbf_ready_for_true_shape(const nbf_entry *e, nbf_tensor *t, nbf_error *error);

/* Multiplies a tensor that has the entry's shape by the entry's factor. */
nbf_status nbf_apply_factor(const nbf_entry *e, nbf_tensor *t, nbf_error *error);

#endif
