/* How a checkpoint's buffers become a tensor, once its family has described them. */
#ifndef NBF_IO_RECIPE_H
#define NBF_IO_RECIPE_H

#include <nibfold/convert.h>

typedef struct nbf_recipe {
    nbf_foreign foreign; /* if its scheme is set */
    nbf_tensor tensor;   /* otherwise: the buffers as they lie, maybe as a stack of shards */
    /* If this has data, the scales of either are its f32 values, over `divisor` unless that is 0,
     * or else their reciprocals if that is asked for. It may point to `addend`. */
    nbf_tensor scales;
    float addend, divisor;
    bool reciprocal;
    bool symmetric; /* so say the settings, and then every zero point must be the midpoint */
    bool plain;     /* an array of codes, which lies whichever way the dense weight did */
    bool turned;    /* the result has the entry's last two axes swapped */
} nbf_recipe;

/* Gives the tensor, which may borrow the model's buffers. Release it even on failure. */
nbf_status nbf_follow_recipe(const nbf_recipe *recipe, nbf_tensor *t, nbf_error *error);

#endif
