/* f32, a step of K of every row at a time, with K padded to whole chunks:
 *
 *     float[K / NBF_FLOAT_STEP][width][NBF_FLOAT_STEP]
 *
 * In bf16, two values take the place of each float. They leave half of the room empty, so that the
 * workspace does not shrink from one row, which stays in f32, to two. */
#include "kernels/activations/floats.h"

static void measure(nbf_activations *x, const nbf_weights *w, int block) {
    (void)block;
    x->row_bytes = nbf_round_up(w->k, NBF_CHUNK) * (int64_t)sizeof(float);
}

static int64_t offset(const nbf_activations *x, int width, int64_t row, int64_t k) {
    (void)x;
    return (k * width + row * NBF_FLOAT_STEP) * (int64_t)sizeof(float);
}

static void spread(const nbf_piece *p, const float *values, int64_t count) {
    const int64_t width = p->width;
    float *out = p->start;
    for (int64_t i = 0; i < count; i += NBF_FLOAT_STEP)
        memcpy(out + i * width, values + i, NBF_FLOAT_STEP * sizeof *values);
}

static void store(const nbf_piece *p, const float *values) {
    spread(p, values, nbf_padded_count(p));
}

static void copy(const nbf_piece *p, const void *from) { store(p, from); }

static int64_t bf16_offset(const nbf_activations *x, int width, int64_t row, int64_t k) {
    return offset(x, width, row, k / 2);
}

static void copy_bf16(const nbf_piece *p, const void *from) {
    spread(p, from, nbf_padded_count(p) / 2);
}

static void store_bf16(const nbf_piece *p, const float *values) {
    float pairs[NBF_PIECE / 2];
    nbf_narrow(pairs, NBF_BF16, 0, values, nbf_padded_count(p));
    copy_bf16(p, pairs);
}

const nbf_x_layout nbf_x_bf16_steps = {"bf16", measure, bf16_offset, store_bf16, copy_bf16};
const nbf_x_layout nbf_x_steps = {"steps", measure, offset, store, copy};
