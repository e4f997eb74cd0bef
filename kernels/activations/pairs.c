#include "kernels/activations/pairs.h"

/* The activations that share a scale must share the weight's too. */
static void measure(nbf_activations *x, const nbf_weights *w, int block) {
    const int64_t theirs = w->tensor.scale.block[1]; /* 0 if there is no scale */
    for (x->group = block; theirs != w->k && theirs % x->group;) x->group /= 2;
    x->row_bytes =
        nbf_ceil_div(w->k, nbf_chunk_of(x->group)) * x->limbs * (int64_t)sizeof(nbf_pair) / 2;
}

static int64_t offset(const nbf_activations *x, int width, int64_t row, int64_t k) {
    return (k / nbf_chunk_of(x->group) * nbf_pairs_of(width, x->limbs) + row * x->limbs / 2) *
           (int64_t)sizeof(nbf_pair);
}

static void store(const nbf_piece *p, const float *values) {
    const nbf_records r = nbf_open_records(p, nbf_chunk_of(p->x->group), sizeof(nbf_pair));
    p->quantizers->pairs(&(nbf_row_piece){.x = values,
                                          .chunks = (int)r.count,
                                          .group = p->x->group,
                                          .limbs = p->x->limbs,
                                          .slot = r.slot,
                                          .out = p->start,
                                          .out_stride = (int)r.stride});
}

static void copy_slot(nbf_pair *restrict to, int slot, const nbf_pair *restrict from) {
    for (int i = 0; i < 4; i++) memcpy(to->codes[i][slot], from->codes[i][0], 8);
    to->scale[slot] = from->scale[0];
    to->sum[slot] = from->sum[0];
    to->compensation4[slot] = from->compensation4[0];
    to->compensation8[slot] = from->compensation8[0];
}

static void copy(const nbf_piece *p, const void *from) {
    const nbf_records r = nbf_open_records(p, nbf_chunk_of(p->x->group), sizeof(nbf_pair));
    const nbf_pair *source = from;
    nbf_pair *to = p->start;
    for (int64_t i = 0; i < r.count; i++, source++, to += r.stride) {
        if (p->x->limbs == 2)
            *to = *source;
        else
            copy_slot(to, r.slot, source);
    }
}

const nbf_x_layout nbf_x_pairs = {"pairs", measure, offset, store, copy};
