#include "kernels/attention/shapes.h"

/* Elements in any buffer stay below this, so that their bytes can be counted in 32nds. */
#define MOST_ELEMENTS ((int64_t)1 << 48)

nbf_status nbf_settle_count(int64_t *count, int64_t fallback, int64_t least, int64_t most,
                            const char *name, nbf_error *error) {
    if (!*count) *count = fallback;
    if (*count < least)
        return NBF_FAIL(error, NBF_INVALID, "%s is %" PRId64 ", and must be at least %" PRId64,
                        name, *count, least);
    if (*count <= most) return NBF_OK;
    return NBF_FAIL(error, NBF_UNSUPPORTED, "%s is %" PRId64 ", and can be at most %" PRId64, name,
                    *count, most);
}

nbf_status nbf_settle_part(int64_t *part, int64_t fallback, int64_t whole, const char *name,
                           nbf_error *error) {
    NBF_TRY(nbf_settle_count(part, fallback, 1, INT32_MAX, name, error));
    if (whole % *part == 0) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s is %" PRId64 ", which does not divide %" PRId64, name,
                    *part, whole);
}

nbf_status nbf_settle_axes(const nbf_axis axes[3], int64_t length, int64_t unit, const char *name,
                           nbf_error *error) {
    int64_t span = length, inner = length;
    for (const nbf_axis *x = axes; x < axes + 3; x++) {
        if (!*x->stride) *x->stride = inner;
        if (*x->stride < 0 || *x->stride % unit)
            return NBF_FAIL(error, NBF_INVALID, "%s has a stride of %" PRId64 ", which is %s", name,
                            *x->stride, *x->stride < 0 ? "negative" : "not whole blocks of 32");
        if (!nbf_multiply_sizes(*x->stride, x->length, &inner) || span + inner >= MOST_ELEMENTS)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "%s spans 2^48 elements or more", name);
        span += inner;
    }
    return NBF_OK;
}
