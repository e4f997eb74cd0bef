/* Weights whose stored values may not be the layer's. A name is the cause of each doubt: that of a
 * setting or a tensor, by which the caller can accept it. */
#ifndef NBF_IO_DOUBTS_H
#define NBF_IO_DOUBTS_H

#include "io/model/model.h"

typedef struct nbf_doubts {
    const nbf_model *model;
    const char *const *accepted; /* as in nbf_model_options */
    nbf_targets rotated;         /* these may be of any type */
    nbf_targets unknown;         /* of these, only a checkpoint's quantized weights count */
    nbf_error *error;
} nbf_doubts;

/* Adds a target to one of those two sets, unless the cause is accepted. */
NBF_INLINE nbf_status nbf_doubt(nbf_doubts *d, nbf_targets *set, const char *target,
                                const char *cause) {
    for (const char *const *name = d->accepted; name && *name; name++)
        if (strcmp(*name, cause) == 0) return NBF_OK;
    return nbf_add_target(set, &d->model->contents, target, cause, d->error);
}

/* The same for the `targets` of one of compressed-tensors' objects, or for all if it lists none. */
NBF_INLINE nbf_status nbf_doubt_targets(nbf_doubts *d, nbf_targets *set, const json_t *object,
                                        const char *cause) {
    const json_t *targets = json_object_get(object, "targets");
    for (size_t i = 0; i == 0 || i < json_array_size(targets); i++) {
        const char *target = json_string_value(json_array_get(targets, i));
        NBF_TRY(nbf_doubt(d, set, target ? target : "", cause));
    }
    return NBF_OK;
}

nbf_status nbf_doubt_rotations(nbf_doubts *d);

/* For each setting that is on, unless it is known to be harmless; likewise for tensors. */
nbf_status nbf_doubt_unknowns(nbf_doubts *d);

/* Refuses the weights that are in either set. */
nbf_status nbf_refuse_doubted(const nbf_doubts *d);

#endif
