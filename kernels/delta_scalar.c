/* The definition of the gated delta rule, in plain C. */
#include "kernels/delta_kernel.h"
#include "layout/elements.h"

#include <math.h>

static float read(nbf_series series, int64_t token, int index) {
    return nbf_bits_float(nbf_get_bits(nbf_at_token(series, token), index, 32));
}

static float step(const nbf_delta_strip *s, int64_t token, int row, float *state) {
    float recalled = 0, out = 0;
    for (int i = 0; i < s->length; i++) {
        state[i] *= expf(read(s->decay, token, s->per_column ? i : 0));
        recalled += state[i] * read(s->k, token, i);
    }
    const float change = read(s->rate, token, 0) * (read(s->v, token, row) - recalled);
    for (int i = 0; i < s->length; i++) {
        state[i] += change * read(s->k, token, i);
        out += state[i] * read(s->q, token, i);
    }
    return s->scale * out;
}

void nbf_scalar_delta(const nbf_delta_strip *s) {
    const size_t bytes = (size_t)s->length * sizeof(float);
    for (int row = 0; row < NBF_DELTA_ROWS; row++) {
        float state[NBF_MAX_DELTA_LENGTH];
        memcpy(state, s->state + (size_t)row * bytes, bytes);
        for (int64_t token = 0; token < s->tokens; token++)
            nbf_set_bits((void *)nbf_at_token(s->out, token), row, 32,
                         nbf_float_bits(step(s, token, row, state)));
        memcpy(s->new_state + (size_t)row * bytes, state, bytes);
    }
}
