/* f32, a step of K of every row at a time, with K padded to whole chunks:
 *
 *     float[K / NBF_FLOAT_STEP][width][NBF_FLOAT_STEP] */
#include "kernels/activations/floats.h"

static void measure(nbf_activations *x, const nbf_weights *w, int block) {
    (void)block;
    x->row_bytes = nbf_round_up(w->k, NBF_CHUNK) * (int64_t)sizeof(float);
}

static int64_t offset(const nbf_activations *x, int width, int64_t row, int64_t k) {
    (void)x;
    return (k * width + row * NBF_FLOAT_STEP) * (int64_t)sizeof(float);
}

static void store(const nbf_piece *p, const float *values) {
    const int64_t count = nbf_padded_count(p), width = p->width;
    float *out = p->start;
    for (int64_t i = 0; i < count; i += NBF_FLOAT_STEP)
        memcpy(out + i * width, values + i, NBF_FLOAT_STEP * sizeof *values);
}

static void copy(const nbf_piece *p, const void *from) { store(p, from); }

const nbf_x_layout nbf_x_steps = {"steps", measure, offset, store, copy};
