#include "io/checkpoints/recipe.h"

#include "base/tags.h"
#include "layout/elements.h"
#include "layout/types.h"

#include <stdlib.h>

NBF_NOINLINE static void divide(const nbf_recipe *r, float *values, size_t count) {
    for (size_t i = 0; r->divisor != 0 && i < count; i++) values[i] /= r->divisor;
    for (size_t i = 0; r->reciprocal && i < count; i++) values[i] = 1 / values[i];
}

/* The result does not borrow `scales`. */
static nbf_status follow_with(const nbf_recipe *r, float *scales, size_t bytes, nbf_tensor *t,
                              nbf_error *error) {
    NBF_TRY(nbf_dequantize(&r->scales, NBF_F32, scales, bytes, error));
    const nbf_float_mode host = nbf_float_mode_enter();
    divide(r, scales, bytes / sizeof *scales);
    nbf_float_mode_leave(host);
    if (r->foreign.scheme) {
        nbf_foreign f = r->foreign;
        f.scales.data = scales;
        NBF_TRY(nbf_import(&f, t, error));
        return t->scale.data == scales ? nbf_tensor_copy(t, t, error) : NBF_OK;
    }
    nbf_tensor borrowed = r->tensor;
    borrowed.scale.data = scales;
    return nbf_tensor_copy(&borrowed, t, error);
}

static nbf_status follow(const nbf_recipe *r, nbf_tensor *t, nbf_error *error) {
    if (!r->scales.data) {
        if (r->foreign.scheme) return nbf_import(&r->foreign, t, error);
        *t = r->tensor;
        return NBF_OK;
    }
    const size_t bytes = (size_t)nbf_product(r->scales.shape, r->scales.rank) * sizeof(float);
    float *scales = malloc(bytes);
    if (!scales) return nbf_no_memory(bytes, error);
    const nbf_status status = follow_with(r, scales, bytes, t, error);
    free(scales);
    return status;
}

/* An import keeps one zero point if all are alike, and plain codes have none if all are 0. */
static nbf_status check_symmetry(const nbf_tensor *t, nbf_error *error) {
    if (!t->offset_kind) return NBF_OK;
    const int midpoint = nbf_midpoint(t->type);
    bool right = nbf_is_unsigned(t->type) &&
                 nbf_get_bits(t->offset.data, 0, nbf_bits(t->type)) == (uint32_t)midpoint;
    for (int axis = 0; axis < t->rank; axis++)
        right = right && (!t->offset.block[axis] || t->offset.block[axis] >= t->shape[axis]);
    if (right) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "the configuration says that it is symmetric, but not every zero point is %d: "
                    "it is damaged, or its writer stores them in a way that nibfold does not know",
                    midpoint);
}

nbf_status nbf_follow_recipe(const nbf_recipe *r, nbf_tensor *t, nbf_error *error) {
    NBF_TRY(follow(r, t, error));
    return r->symmetric ? check_symmetry(t, error) : NBF_OK;
}
