/* Weights in place have no panels. A product, or a read, makes them a stretch of K at a time. */
#ifndef NBF_STAGE_H
#define NBF_STAGE_H

#include "kernels/weights/interleave.h"

enum { NBF_STAGE_PANELS = 2, NBF_STAGE_LENGTH = NBF_CODE_RUN };

typedef struct nbf_stage_room {
    nbf_weights weights; /* interleaved, in `bytes` */
    float table[16];
    /* For ten bits a weight, and the padding of the planes. */
    _Alignas(64) uint8_t bytes[NBF_STAGE_PANELS * NBF_PANEL * NBF_STAGE_LENGTH * 10 / 8 + 1024];
} nbf_stage_room;

/* Whether a tensor as it lies is better in place than on the direct kernels, and can be. */
bool nbf_can_stage(const nbf_weights *w);

void nbf_open_stage(nbf_stage_room *stage, const nbf_weights *w);

/* Fills a panel of the stage with `rows` rows of `w` from `row` on, and the stretch from `k` on. */
void nbf_fill_stage(nbf_stage_room *stage, int panel, const nbf_weights *w, int64_t row,
                    int64_t rows, int64_t k, nbf_gguf_packer *pack);

#endif
