#include "io/recipe.h"

#include "base/tags.h"

#include <stdlib.h>

NBF_NOINLINE static void divide(float *values, int64_t count, float divisor) {
    for (int64_t i = 0; i < count; i++) values[i] /= divisor;
}

/* The result does not borrow `scales`. */
static nbf_status follow_with(const nbf_recipe *r, float *scales, size_t bytes, nbf_tensor *t,
                              nbf_error *error) {
    NBF_TRY(nbf_dequantize(&r->scales, NBF_F32, scales, bytes, error));
    const nbf_float_mode host = nbf_float_mode_enter();
    if (r->divisor != 0) divide(scales, (int64_t)(bytes / sizeof *scales), r->divisor);
    nbf_float_mode_leave(host);
    if (r->foreign.scheme) {
        nbf_foreign f = r->foreign;
        f.scales.data = scales;
        NBF_TRY(nbf_import_compact(&f, t, error));
        return t->scale.data == scales ? nbf_tensor_copy(t, t, error) : NBF_OK;
    }
    nbf_tensor borrowed = r->tensor;
    borrowed.scale.data = scales;
    return nbf_tensor_copy(&borrowed, t, error);
}

nbf_status nbf_follow_recipe(const nbf_recipe *r, nbf_tensor *t, nbf_error *error) {
    if (!r->scales.data) {
        if (r->foreign.scheme) return nbf_import_compact(&r->foreign, t, error);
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
