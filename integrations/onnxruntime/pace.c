#include "integrations/onnxruntime/pace.h"

#include "base/cpu.h"

/* The smallest weights from which bench/plugin/run finds us level or ahead. We prepare the
 * activations and copy out the sums, which is more of the work the shorter N and K are. */
typedef struct least {
    int64_t n, k;
} least;

static const least against_int8 = {64, 128}, against_f32 = {768, 512};
static const least with_a_head_start = {256, 256};

static bool reaches(const weight_shape *w, least size) { return w->n >= size.n && w->k >= size.k; }
static bool cpu_has(unsigned any) { return nbf_cpu_features() & any; }

/* The runtime uses AVX-512 without VNNI too. On Arm, nothing has been timed. */
static bool floats_keep_up(void) {
    return cpu_has(NBF_CPU_AVX512) || (cpu_has(NBF_CPU_AVX2) && !cpu_has(NBF_CPU_WIDE_FLOATS));
}

static bool int16_keeps_up(const weight_shape *w) {
    const bool dots = cpu_has(NBF_CPU_AVX512 | NBF_CPU_AVX_VNNI | NBF_CPU_DOTPROD);
    return reaches(w, against_f32) && w->block != 16 && (w->bits < 8 || dots);
}

static bool runtime_has_kernel(const site *at, const weight_shape *w, nbf_precision own) {
    if (w->bits == 4) return true;
    return own == NBF_PRECISION_INT8 &&
           (w->bits == 8 || (at->session->minor_version > 26 && w->block != 16));
}

static OrtStatus *leave(const site *at, const char *why) {
    return refuse(at, ORT_NOT_IMPLEMENTED, "the runtime may be faster %s", why);
}

static OrtStatus *check_size(const site *at, const weight_shape *w, least size) {
    if (reaches(w, size)) return NULL;
    return refuse(at, ORT_NOT_IMPLEMENTED,
                  "the runtime may be faster with N under %" PRId64 " or K under %" PRId64, size.n,
                  size.k);
}

OrtStatus *pace_product(const site *at, const weight_shape *w, nbf_precision own, bool plain,
                        nbf_precision *ours) {
    *ours = at->session->has_precision ? at->session->precision : own;
    const bool int8 = *ours == NBF_PRECISION_INT8;
    const bool more_exact = own == NBF_PRECISION_INT8 && !int8;
    if (at->session->takes_all || more_exact) return NULL;
    if (!cpu_has(NBF_CPU_AVX2 | NBF_CPU_NEON)) return leave(at, "on this CPU");
    if (!int8 && !int16_keeps_up(w)) *ours = NBF_PRECISION_F32;
    if (!plain || !runtime_has_kernel(at, w, own) || (int8 && own != *ours))
        return check_size(at, w, with_a_head_start);
    if (int8 && w->bits == 2) return leave(at, "for a few rows of 2 bits");
    if (int8) return check_size(at, w, against_int8);
    return floats_keep_up() ? check_size(at, w, against_f32) : leave(at, "on this CPU");
}

OrtStatus *pace_attention(const site *at) {
    return at->session->takes_all || floats_keep_up() ? NULL : leave(at, "on this CPU");
}
