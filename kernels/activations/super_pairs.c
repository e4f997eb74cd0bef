#include "kernels/activations/super_pairs.h"

static void measure(nbf_activations *x, const nbf_weights *w, int block) {
    (void)block;
    x->group = NBF_SUPER_BLOCK;
    x->row_bytes = w->k / NBF_SUPER_BLOCK * (int64_t)sizeof(nbf_super_pair) / 2;
}

static int64_t offset(const nbf_activations *x, int width, int64_t row, int64_t k) {
    return (k / NBF_SUPER_BLOCK * nbf_pairs_of(width, x->limbs) + row / 2) *
           (int64_t)sizeof(nbf_super_pair);
}

static void store(const nbf_piece *p, const float *values) {
    const nbf_records r = nbf_open_records(p, NBF_SUPER_BLOCK, sizeof(nbf_super_pair));
    for (int64_t i = 0; i < r.count; i++)
        p->quantizers->super_pairs(values + i * NBF_SUPER_BLOCK,
                                   (nbf_super_pair *)p->start + i * r.stride, r.slot);
}

static void copy_slot(nbf_super_pair *restrict to, int slot, const nbf_super_pair *restrict from) {
    for (int i = 0; i < NBF_SUPER_BLOCK / 8; i++) memcpy(to->codes[i][slot], from->codes[i][0], 8);
    memcpy(to->sums16[slot], from->sums16[0], sizeof to->sums16[slot]);
    memcpy(to->sums32[slot], from->sums32[0], sizeof to->sums32[slot]);
    to->scale[slot] = from->scale[0];
    to->loud[slot] = from->loud[0];
    for (int b = 0; b < 16; b++) {
        to->compensation16[b][slot] = from->compensation16[b][0];
        memcpy(to->half_compensation32[b][slot], from->half_compensation32[b][0],
               2 * sizeof(int16_t));
        memcpy(to->half_compensation64[b][slot], from->half_compensation64[b][0],
               2 * sizeof(int16_t));
    }
    for (int b = 0; b < 8; b++) to->compensation32[b][slot] = from->compensation32[b][0];
}

static void copy(const nbf_piece *p, const void *from) {
    const nbf_records r = nbf_open_records(p, NBF_SUPER_BLOCK, sizeof(nbf_super_pair));
    for (int64_t i = 0; i < r.count; i++)
        copy_slot((nbf_super_pair *)p->start + i * r.stride, r.slot,
                  (const nbf_super_pair *)from + i);
}

const nbf_x_layout nbf_x_super_pairs = {"super", measure, offset, store, copy};
